muster_library(muster_base PCH base
  SOURCES error.cc json.cc language_codes.cc sha256.cc spelling.cc text.cc unicode.cc units.cc
  LINKS muster_messages OpenSSL::Crypto ICU::uc spdlog::spdlog nlohmann_json::nlohmann_json
        Threads::Threads)
