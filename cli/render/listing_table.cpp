#include "cli/render/listing_table.h"

#include "cli/render/grid.h"
#include "cli/render/text.h"

namespace verbstat {

std::string render_table(const Listing& listing, bool colour) {
    const Painter paint{colour};
    std::string page = listing.entries.empty() ? "Nothing matches.\n" : "";
    for (auto entry = listing.entries.begin(); entry != listing.entries.end();) {
        const std::string& topic = entry->topic;
        Grid grid{.header = {"name", "detail"}, .left_columns = 2, .elastic = 0};
        for (; entry != listing.entries.end() && entry->topic == topic; ++entry)
            grid.rows.push_back({text::printable(entry->name), text::printable(entry->detail)});
        page +=
            heading(static_cast<char>(std::toupper(topic[0])) + topic.substr(1), paint) + grid.render(paint);
    }
    if (!listing.notes.empty()) page += "\n";
    for (const std::string& note : listing.notes)
        page += paint(Tone::quiet, wrapped(text::printable("Note: " + note + "."), 0)) + "\n";
    return page;
}

}  // namespace verbstat
