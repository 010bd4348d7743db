#include "cli/render/resource_csv.h"

#include <fmt/format.h>

#include <algorithm>

#include "cli/render/csv.h"

namespace verbstat {
namespace {

std::string resource_csv_cell(const Resource::Field& field) {
    if (const auto* word = std::get_if<std::string>(&field)) return csv_field(*word);
    if (const auto* number = std::get_if<uint64_t>(&field)) return std::to_string(*number);
    if (const auto* flag = std::get_if<bool>(&field)) return *flag ? "true" : "false";
    return fmt::format("{}", fmt::join(std::get<std::vector<uint64_t>>(field), " "));
}

}  // namespace

std::string render_resource_csv(const Report& report, std::vector<std::string> columns) {
    const std::vector<Resource> none;
    const std::vector<Resource>& resources = report.resources ? *report.resources : none;
    std::map<std::string, size_t> places;
    for (const std::string& column : columns) places.try_emplace(column, places.size());
    for (const Resource& resource : resources) {
        for (const auto& [name, field] : resource.fields) {
            if (places.try_emplace(name, places.size()).second) columns.push_back(name);
        }
    }

    std::ranges::transform(columns, columns.begin(), csv_field);
    std::string page = fmt::format("{}{}", fmt::join(columns, ","), kCsvLineEnd);
    for (const Resource& resource : resources) {
        std::vector<std::string> cells(columns.size());
        cells[places.at("object")] = resource.object;
        cells[places.at("device")] = csv_field(resource.device);
        for (const auto& [name, field] : resource.fields) cells[places.at(name)] = resource_csv_cell(field);
        page += fmt::format("{}{}", fmt::join(cells, ","), kCsvLineEnd);
    }
    return page;
}

}  // namespace verbstat
