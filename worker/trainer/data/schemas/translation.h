// The schemas of parallel text. Each gives nothing unless the row is of its kind.
#pragma once

#include <optional>

#include "worker/trainer/data/schemas/schemas.h"

namespace muster {

Schema AlignedSchema(const DataSource& source, const ReadingSettings& data, const RowUse& use);
// A `translation` column, with a text for each language.
std::optional<Schema> TranslationSchema(const Json& row, const ReadingSettings& data,
                                        const RowUse& use);
// Columns that are headed by languages.
std::optional<Schema> LanguageColumnsSchema(const Json& row, const ReadingSettings& data,
                                            const RowUse& use);
// Tatoeba's three kinds of table, which have no header.
std::optional<Schema> TatoebaSchema(const Json& row);
// Muster's own predictions.jsonl.
std::optional<Schema> PredictionsSchema(const Json& row);

// Whether two or more are the names of languages, and the rest could be headings too.
bool NamesLanguages(const Header& cells, const ReadingSettings& data);

}  // namespace muster
