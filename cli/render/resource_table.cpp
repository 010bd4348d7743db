#include "cli/render/resource_table.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "cli/render/row_labels.h"
#include "cli/render/text.h"

namespace verbstat {
namespace {

constexpr std::array kResourceTypes{"ctx", "pd", "cq", "qp", "srq", "mr", "ah", "cm_id"};

bool is_count_unseen(const Health& health, const Labels& labels) {
    return std::ranges::any_of(
        health.unobserved, [&](const Unobserved& gap) { return std::ranges::includes(labels, gap.labels); });
}

std::string render_resource_counts(const Report& report, const Painter& paint) {
    struct Row {
        Labels labels;
        std::map<std::string, uint64_t> counts;
    };
    constexpr std::array kOwnerLabels{"device", "origin", "consumer", "pid", "comm"};
    std::map<NaturalOrder, Row> rows;
    for (const auto& [id, value] : series_named(report.series, "live")) {
        NaturalOrder order;
        for (const char* name : kOwnerLabels)
            order.emplace_back(label(id.labels, name).size(), label(id.labels, name));
        Row& row = rows.try_emplace(order, Row{id.labels}).first->second;
        row.counts[label(id.labels, "object")] = value.number;
    }
    if (rows.empty()) return report.filtered ? "" : "No objects were found.\n";

    Grid grid{{kOwnerLabels.begin(), kOwnerLabels.end()}, {}, kOwnerLabels.size()};
    grid.header.insert(grid.header.end(), kResourceTypes.begin(), kResourceTypes.end());
    for (auto& [order, row] : rows) {
        std::vector<std::string>& cells = grid.rows.emplace_back();
        for (const auto& [size, name] : order) cells.push_back(text::printable(name));
        for (const char* type : kResourceTypes) {
            row.labels["object"] = type;
            const uint64_t count = row.counts[type];
            cells.push_back(!is_count_unseen(report.health, row.labels) ? text::count(count)
                            : count != 0                                ? text::count(count) + "+"
                                                                        : "?");
        }
    }
    return paint(Tone::heading, "Open objects") + "\n" + grid.render(paint);
}

// Such as "17-20,25". The other formats have a long list in full.
std::string number_ranges(const std::vector<uint64_t>& numbers) {
    constexpr size_t kWidest = 32;
    std::string ranges;
    for (size_t first = 0, last = 0; first < numbers.size(); first = ++last) {
        if (ranges.size() > kWidest) return fmt::format("{} and {} more", ranges, numbers.size() - first);
        while (last + 1 < numbers.size() && numbers[last + 1] == numbers[last] + 1) ++last;
        ranges += fmt::format("{}{}", first != 0 ? "," : "", numbers[first]);
        if (last != first) ranges += fmt::format("-{}", numbers[last]);
    }
    return ranges;
}

std::string resource_cell(const std::string& name, const Resource::Field& field) {
    if (const auto* word = std::get_if<std::string>(&field))
        return name == "consumer" ? "[" + text::printable(*word) + "]" : text::printable(*word);
    if (const auto* flag = std::get_if<bool>(&field)) return *flag ? "on" : "off";
    if (const auto* list = std::get_if<std::vector<uint64_t>>(&field)) return number_ranges(*list);
    const uint64_t number = std::get<uint64_t>(field);
    if (name.ends_with("key") || name == "iova") return fmt::format("{:#x}", number);
    return name == "mrlen" ? text::count(number) : std::to_string(number);
}

using ResourceCells = std::vector<std::pair<std::string, std::string>>;

ResourceCells resource_cells(const Resource& resource) {
    ResourceCells cells{{"device", text::printable(resource.device)}};
    for (const auto& [name, field] : resource.fields) {
        if (name == "origin" || name == "tid" || name.starts_with("driver_")) continue;
        std::string cell = resource_cell(name, field);
        if (name.ends_with("_port") && cells.back().first.ends_with("_addr")) {
            std::string& address = cells.back().second;
            address = fmt::format(fmt::runtime(address.find(':') != std::string::npos ? "[{}]:{}" : "{}:{}"),
                                  address, cell);
        } else {
            cells.emplace_back(name == "consumer" ? "comm" : name, std::move(cell));
        }
    }
    return cells;
}

// An object may lack any field, so a new column goes after the one that it follows in this row.
void add_resource_columns(const ResourceCells& cells, std::vector<std::string>& header) {
    auto next = header.begin();
    for (const auto& [name, cell] : cells) {
        const auto found = std::ranges::find(header, name);
        next = std::next(found != header.end() ? found : header.insert(next, name));
    }
}

Grid resource_grid(const std::vector<const Resource*>& resources) {
    Grid grid{{"device", "pid", "comm"}};
    std::vector<ResourceCells> rows;
    rows.reserve(resources.size());
    for (const Resource* resource : resources)
        add_resource_columns(rows.emplace_back(resource_cells(*resource)), grid.header);
    grid.left_columns = grid.header.size();
    for (ResourceCells& cells : rows) {
        std::vector<std::string>& row = grid.rows.emplace_back(grid.header.size());
        for (auto& [name, cell] : cells)
            row[std::ranges::find(grid.header, name) - grid.header.begin()] = std::move(cell);
    }
    return grid;
}

std::string render_resource_lists(const std::vector<Resource>& resources, const Painter& paint) {
    std::string page;
    for (const char* type : kResourceTypes) {
        std::vector<const Resource*> of_type;
        for (const Resource& resource : resources) {
            if (resource.object == type) of_type.push_back(&resource);
        }
        if (of_type.empty()) continue;
        page += heading(fmt::format("{}: {}", type, text::count(of_type.size())), paint);
        page += resource_grid(of_type).render(paint);
    }
    return page.empty() ? "No objects were found.\n" : page.substr(1);
}

}  // namespace

std::string render_resources(const Report& report, const Painter& paint) {
    return report.resources ? render_resource_lists(*report.resources, paint)
                            : render_resource_counts(report, paint);
}

}  // namespace verbstat
