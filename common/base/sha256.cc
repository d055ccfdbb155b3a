#include "common/base/sha256.h"

#include <openssl/evp.h>
#include <openssl/rand.h>

#include <array>
#include <span>
#include <vector>

#include "common/base/error.h"

namespace muster {
namespace {

std::string ToHex(std::span<const unsigned char> bytes) {
  std::string hex;
  for (const unsigned char byte : bytes) hex += std::format("{:02x}", byte);
  return hex;
}

}  // namespace

Sha256::Sha256() : context_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
  Check(context_ != nullptr && EVP_DigestInit_ex(context_.get(), EVP_sha256(), nullptr) == 1);
}

void Sha256::Update(std::string_view bytes) {
  Check(EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size()) == 1);
}

std::string Sha256::Finish() {
  std::array<unsigned char, 32> digest{};
  Check(EVP_DigestFinal_ex(context_.get(), digest.data(), nullptr) == 1);
  return ToHex(digest);
}

bool IsHex(std::string_view text, size_t digits) {
  return text.size() == digits && text.find_first_not_of("0123456789abcdef") == text.npos;
}

std::string RandomHex(size_t bytes) {
  std::vector<unsigned char> random(bytes);
  Check(RAND_bytes(random.data(), static_cast<int>(bytes)) == 1);
  return ToHex(random);
}

}  // namespace muster
