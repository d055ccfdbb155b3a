// Small files in the binary formats that Muster reads.
#pragma once

#include <sentencepiece_model.pb.h>
#include <zip.h>

#include <string>
#include <vector>

#include "tests/unit/testing.h"

namespace muster {

template <typename Number>
std::string BytesOf(const std::vector<Number>& numbers) {
  return {reinterpret_cast<const char*>(numbers.data()), numbers.size() * sizeof(Number)};
}

inline std::string ZipOf(const FileContents& files, int method = ZIP_CM_STORE) {
  const TemporaryFolder folder;
  const fs::path path = folder.path() / "zip";
  zip_t* zip = zip_open(path.c_str(), ZIP_CREATE, nullptr);
  for (const auto& [name, bytes] : files) {
    const int64_t index =
        zip_file_add(zip, name.c_str(), zip_source_buffer(zip, bytes.data(), bytes.size(), 0), 0);
    zip_set_file_compression(zip, index, method, method == ZIP_CM_STORE ? 0 : 6);
    zip_file_set_dostime(zip, index, 0, 0x21, 0);
  }
  Check(zip_close(zip) == 0);
  return ReadFile(path);
}

// A state dict in which each name is a 2 × 2 view of the storage "k".
inline std::string StateDictPickle(const std::vector<std::string>& names) {
  using std::string_literals::operator""s;
  std::string pickle =
      "\x80\x02"
      "ccollections\nOrderedDict\n)Rq\x00("s;
  for (const std::string& name : names) {
    pickle += "U"s + static_cast<char>(name.size()) + name +
              "ctorch._utils\n_rebuild_tensor_v2\n((U\x07storagectorch\nFloatStorage\nU\x01kU\x03"
              "cpuK\x04NtQJ\0\0\0\0K\x02K\x02\x86K\x01J\x02\0\0\0\x86\x89}tR"s;
  }
  return pickle + "u.";
}

// SentencePiece's compiled form of one rule, which replaces "A". `root` is where the trie starts.
inline std::string CharacterMap(const std::string& replacement, uint32_t root = 1) {
  constexpr uint32_t kValue = 0x8000'0000;
  constexpr uint32_t kEndsRule = 0x100;
  std::vector<uint32_t> units(256, kValue);
  units[0] = root << 10 | 0xfe;
  units[1 ^ 'A'] = 'A' | kEndsRule | 2 << 10;
  return BytesOf<uint32_t>({1024}) + BytesOf(units) + replacement + '\0';
}

inline sentencepiece::ModelProto SentencePieceModel() {
  using Piece = sentencepiece::ModelProto::SentencePiece;
  sentencepiece::ModelProto model;
  for (const char* text : {"<unk>", "<s>", "</s>", "▁", "a", "b", "ab", "▁ab", "<0xC3>"}) {
    Piece* piece = model.add_pieces();
    piece->set_piece(text);
    piece->set_score(static_cast<float>(-model.pieces_size()));
    if (model.pieces_size() <= 3)
      piece->set_type(model.pieces_size() == 1 ? Piece::UNKNOWN : Piece::CONTROL);
  }
  return model;
}

}  // namespace muster
