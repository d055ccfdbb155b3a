#include "common/rpc/credentials.h"

#include <openssl/pem.h>
#include <openssl/x509v3.h>
#include <yaml-cpp/yaml.h>

#include <array>
#include <memory>

#include "common/base/error.h"
#include "common/base/sha256.h"
#include "common/os/address.h"

namespace muster {
namespace {

template <typename T, typename Free>
auto Own(T* pointer, Free free) {
  Check(pointer != nullptr);
  return std::unique_ptr<T, Free>(pointer, free);
}

auto Reader(const std::string& pem) {
  return Own(BIO_new_mem_buf(pem.data(), static_cast<int>(pem.size())), BIO_free);
}

template <typename Write>
std::string ToPem(const Write& write) {
  const auto buffer = Own(BIO_new(BIO_s_mem()), BIO_free);
  Check(write(buffer.get()) == 1);
  char* data = nullptr;
  const auto size = BIO_get_mem_data(buffer.get(), &data);
  return {data, static_cast<size_t>(size)};
}

// From 64 hexadecimal digits. OpenSSL works out the public half of a key that is stored without it.
EVP_PKEY* KeyFromSecret(const std::string& secret) {
  const std::string stored = "30310201010420" + secret + "a00a06082a8648ce3d030107";  // RFC 5915.
  std::array<unsigned char, 51> bytes{};
  size_t size = 0;
  Check(OPENSSL_hexstr2buf_ex(bytes.data(), bytes.size(), &size, stored.c_str(), 0) == 1);
  const unsigned char* next = bytes.data();
  return d2i_PrivateKey(EVP_PKEY_EC, nullptr, &next, std::ssize(bytes));
}

// With no issuer, makes a self-signed authority.
KeyPair MakeCertificate(const std::string& name, EVP_PKEY* new_key, X509* issuer,
                        EVP_PKEY* issuer_key) {
  const auto key = Own(new_key, EVP_PKEY_free);
  const auto owner = Own(X509_new(), X509_free);
  X509* certificate = owner.get();
  const bool authority = issuer == nullptr;
  if (authority) issuer = certificate;
  X509_set_version(certificate, X509_VERSION_3);
  ASN1_INTEGER_set_uint64(X509_get_serialNumber(certificate),
                          std::stoull(RandomHex(7), nullptr, 16) + 1);
  // Old machines have wrong clocks, and an expiry would only ever stop a working cluster.
  ASN1_TIME_set_string_X509(X509_getm_notBefore(certificate), "19700101000000Z");
  ASN1_TIME_set_string_X509(X509_getm_notAfter(certificate), "99991231235959Z");
  X509_NAME_add_entry_by_txt(X509_get_subject_name(certificate), "CN", MBSTRING_ASC,
                             reinterpret_cast<const unsigned char*>(name.c_str()), -1, -1, 0);
  X509_set_issuer_name(certificate, X509_get_subject_name(issuer));
  X509_set_pubkey(certificate, key.get());
  const auto extend = [&](int kind, const std::string& value) {
    X509V3_CTX context{};
    X509V3_set_ctx(&context, issuer, certificate, nullptr, nullptr, 0);
    const auto extension =
        Own(X509V3_EXT_conf_nid(nullptr, &context, kind, value.c_str()), X509_EXTENSION_free);
    Check(X509_add_ext(certificate, extension.get(), -1) == 1);
  };
  extend(NID_basic_constraints, authority ? "critical,CA:TRUE" : "critical,CA:FALSE");
  extend(NID_key_usage, authority ? "critical,keyCertSign" : "critical,digitalSignature");
  extend(NID_subject_key_identifier, "hash");
  extend(NID_authority_key_identifier, "keyid");
  if (!authority) extend(NID_subject_alt_name, "DNS:" + name);
  Check(X509_sign(certificate, authority ? key.get() : issuer_key, EVP_sha256()) > 0);
  return {ToPem([&](BIO* out) { return PEM_write_bio_X509(out, certificate); }),
          ToPem([&](BIO* out) {
            return PEM_write_bio_PrivateKey(out, key.get(), nullptr, nullptr, 0, nullptr, nullptr);
          })};
}

}  // namespace

std::string DeriveSecret(std::string_view seed, std::string_view purpose) {
  Sha256 hash;
  hash.Update(std::format("muster {} of {} bytes: {}", purpose, seed.size(), seed));
  return hash.Finish();
}

std::string HashOfToken(std::string_view token) { return DeriveSecret(token, "token hash"); }

std::string ViewingToken(std::string_view token_hash) {
  return DeriveSecret(token_hash, "viewing token");
}

KeyPair MakeAuthority(std::string_view seed) {
  return MakeCertificate("Muster cluster " + DeriveSecret(seed, "name").substr(0, 8),
                         KeyFromSecret(DeriveSecret(seed, "authority")), nullptr, nullptr);
}

KeyPair IssueCertificate(const KeyPair& authority, const std::string& name) {
  const auto issuer = Own(
      PEM_read_bio_X509(Reader(authority.certificate).get(), nullptr, nullptr, nullptr), X509_free);
  const auto key =
      Own(PEM_read_bio_PrivateKey(Reader(authority.private_key).get(), nullptr, nullptr, nullptr),
          EVP_PKEY_free);
  return MakeCertificate(name, EVP_EC_gen("P-256"), issuer.get(), key.get());
}

Credentials Credentials::Load(const fs::path& path) {
  try {
    const YAML::Node file = YAML::Load(ReadFile(path, size_t{1} << 16));
    const auto required = [&](const char* key) {
      if (!file.IsMap() || !file[key]) FailInvalid("it has no {}", key);
      return file[key].as<std::string>();
    };
    Credentials credentials{required("address"), required("token"), required("authority")};
    credentials.worker = {file["certificate"].as<std::string>(""),
                          file["private_key"].as<std::string>("")};
    Address::Parse(credentials.address);
    if (!IsHex(credentials.token, credentials.token.size())) FailInvalid("its token is damaged");
    return credentials;
  } catch (const std::runtime_error& error) {
    FailInvalid(
        "can't use {} as the cluster's credentials: {}; copy the file that "
        "muster-coordinator wrote in its state folder",
        path.string(), error.what());
  }
}

void Credentials::Save(const fs::path& path) const {
  YAML::Emitter out;
  out << YAML::Comment("Whoever has this file can use the cluster. Keep it private.")
      << YAML::BeginMap;
  out << "address" << YAML::DoubleQuoted << address << "token" << YAML::DoubleQuoted << token;
  out << "authority" << YAML::Literal << authority;
  if (!worker.certificate.empty()) {
    out << "certificate" << YAML::Literal << worker.certificate;
    out << "private_key" << YAML::Literal << worker.private_key;
  }
  out << YAML::EndMap;
  WriteFileAtomically(path, std::string(out.c_str()) + "\n", 0600);
}

}  // namespace muster
