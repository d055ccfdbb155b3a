// The schemas in which a prompt gets a reply. Each gives nothing unless the row is of its kind.
#pragma once

#include <optional>

#include "worker/trainer/data/schemas/schemas.h"

namespace muster {

// Conversations, M2Lingual, Alpaca, preferences, and the usual pairs of columns.
std::optional<Schema> WellKnownSchema(const Json& row, const ReadingSettings& data);
// Pairs of columns whose names are less sure signs than a `text` is of a document.
std::optional<Schema> LesserKnownSchema(const Json& row, const ReadingSettings& data);
// For a job that only generates.
std::optional<Schema> InputsAloneSchema(const Json& row, const ReadingSettings& data);
// For a job that names data.source or data.target. The row's columns give the other.
std::optional<Schema> NamedSchema(const Json& row, const ReadingSettings& data, bool needs_targets);

// Just these two templates. An empty `target` is none.
Schema TemplateSchema(std::string name, const std::string& source, const std::string& target,
                      const ReadingSettings& data);

}  // namespace muster
