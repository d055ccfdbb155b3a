#pragma once

#include <memory>
#include <string>
#include <string_view>

struct evp_md_ctx_st;

namespace muster {

class Sha256 {
 public:
  Sha256();
  void Update(std::string_view bytes);
  // In lower-case hexadecimal. The object is spent afterwards.
  std::string Finish();

 private:
  std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)> context_;
};

bool IsHex(std::string_view text, size_t digits);
// From the system's secure generator.
std::string RandomHex(size_t bytes);

}  // namespace muster
