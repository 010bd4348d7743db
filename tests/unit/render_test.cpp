#include <nlohmann/json.hpp>

#include "cli/render/json.h"
#include "cli/render/table.h"
#include "cli/render/text.h"
#include "tests/unit/support.h"

namespace verbstat {
namespace {

using testing::HasSubstr;
using testing::Not;

Report sample() {
    Report report;
    report.host = "n1";
    report.command = {"./app"};
    report.start = Report::Time(std::chrono::seconds(1767225600));
    report.elapsed = std::chrono::milliseconds(1200);
    report.series = {
        {{"send_wrs", {{"device", "rxe0"}, {"opcode", "send"}}}, counter(1200)},
        {{"failures", {{"device", "rxe0"}, {"verb", "post_send"}, {"errno", "ENOMEM"}}}, counter(73)},
        {{"call_ns", {{"device", "rxe0"}, {"verb", "post_send"}}},
         {Kind::histogram, 0, {{{128, 2}}, 240, true}}}};
    return report;
}

TEST(Text, UsesThreeDigitsAndHumanUnits) {
    EXPECT_EQ(text::count(999), "999");
    EXPECT_EQ(text::count(1234567), "1,234,567");
    EXPECT_EQ(text::rate(999.6), "1.00k/s");
    EXPECT_EQ(text::bytes(64), "64 B");
    EXPECT_EQ(text::bytes(20480000), "19.5 MiB");
    EXPECT_EQ(text::duration(99960), "100 us");
    EXPECT_EQ(text::duration(7.2e12), "7200 s");
    EXPECT_EQ(text::width("a\xe6\x97\xa5"), 3);
}

TEST(Text, EscapesWhatATerminalWouldActOn) {
    EXPECT_EQ(text::printable("a\033[2J\n\xc2\x9b\xff\xc0\x80 caf\xc3\xa9"),
              "a\\x1b[2J\\x0a\\xc2\\x9b\\xff\\xc0\\x80 caf\xc3\xa9");
}

PROPERTY(Render, AnyNameStaysText, (const std::string& name)) {
    Report report = sample();
    report.host = report.command[0] = name;
    report.series[{"calls", {{"comm", name}, {"device", name}}}] = counter(1);
    report.health.notes.push_back(name);
    const std::string line = render_json(report);
    RC_ASSERT(line.find('\n') == line.size() - 1);
    RC_ASSERT(nlohmann::json::parse(line)["host"].get<std::string>() == text::valid_utf8(name));
    for (const char letter : render_table(report, false)) RC_ASSERT(letter == '\n' || (letter & 0xe0) != 0);
}

TEST(Render, JsonHasTheKeysOfTheContract) {
    EXPECT_EQ(nlohmann::json::parse(render_json(sample())), nlohmann::json::parse(R"({
        "schema": 1, "type": "total", "host": "n1", "rank": null, "command": ["./app"],
        "start": "2026-01-01T00:00:00.000Z", "time": "2026-01-01T00:00:01.200Z", "elapsed_ns": 1200000000,
        "series": [
          {"name": "call_ns", "kind": "histogram", "count": 2, "sum": 240, "sampled": true,
           "buckets": [[128, 2]], "labels": {"device": "rxe0", "verb": "post_send"}},
          {"name": "failures", "kind": "counter", "value": 73,
           "labels": {"device": "rxe0", "verb": "post_send", "errno": "ENOMEM"}},
          {"name": "send_wrs", "kind": "counter", "value": 1200, "labels": {"device": "rxe0", "opcode": "send"}}],
        "errors": [],
        "health": {"complete": true, "lost": {}, "unobserved": [], "sources": [], "notes": []}})"));
}

TEST(Render, TableLeadsWithFailuresAndHasNoEmptySections) {
    const std::string table = render_table(sample(), false);
    EXPECT_LT(table.find("post_send  ENOMEM     73  60.8/s"), table.find("send    1,200  1.00k/s"));
    EXPECT_THAT(table, HasSubstr("1.00k/s"));
    EXPECT_THAT(table, HasSubstr("~120 ns"));
    EXPECT_THAT(table, Not(HasSubstr("Objects")));
    EXPECT_THAT(table, Not(HasSubstr("\033")));
    EXPECT_THAT(render_table(sample(), true), HasSubstr("\033[31m"));
}

}  // namespace
}  // namespace verbstat
