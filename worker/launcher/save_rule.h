// When the ranks' checkpoint folders together hold a whole save. A program never says so, and a
// rank that has yet to begin its part looks just like one that has none.
#pragma once

#include <set>
#include <span>
#include <string>

namespace muster {

// One rank's folder. "Written" counts from the last whole save.
struct FolderState {
  bool steady = true;        // No file is open for writing, and nothing has changed for a moment.
  bool intact = true;        // It still holds the last whole save, and nothing newer.
  bool may_write = true;     // It has written before, or too few saves have shown that it doesn't.
  int written = 0;           // Files.
  int expected = 0;          // As many as it wrote for the last whole save.
  int bursts = 0;            // Of writing, with the folder steady after each.
  int repeats = 0;           // The most times that one file was written again in a later burst.
  double quiet_seconds = 0;  // Since the last change.
  double pending_seconds = 0;     // Since the first.
  int sharers = 1;                // The ranks that write to this one folder.
  bool first_save = false;        // Since the program started.
  double longest_pause = 0;       // In seconds, between its latest bursts.
  std::set<std::string> opened;   // Folders in which a save of a known library has begun,
  std::set<std::string> closed;   // and those in which its last file has been written.
  std::set<std::string> removed;  // Names that have gone.
};

// Notes the file in `opened` or `closed`, if its name shows how far a save has got.
void NoteWritten(const std::string& name, FolderState& state);
// Whether a rank has written, while a library's last file or a usual writer's part is missing.
bool IsPlainlyUnfinished(std::span<const FolderState> ranks);
bool IsWholeSave(std::span<const FolderState> ranks);

}  // namespace muster
