#include "cli/arguments.h"
#include "cli/output.h"
#include "tests/unit/support.h"

namespace verbstat {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;
using Words = std::vector<std::string>;

SessionOptions parsed(Words words) {
    words.insert(words.begin(), "stat");
    return std::get<StatRequest>(parse_arguments(words)).session;
}

TEST(Arguments, OptionsEndAtTheCommand) {
    EXPECT_THAT(parsed({"--by", "cpu", "ls", "-a", "--", "x"}).command, ElementsAre("ls", "-a", "--", "x"));
    EXPECT_FALSE(parsed({"ls", "-a"}).machine_wide);
    EXPECT_THAT(parsed({"ls", "-h", "[a,b]", "stat"}).command, ElementsAre("ls", "-h", "[a,b]", "stat"));
}

PROPERTY(Arguments, TheCommandIsPassedOnUnchanged, (const std::string& first, Words words)) {
    words.resize(std::min<size_t>(words.size(), 4));
    words.insert(words.begin(), first);
    Words line{"-a", "--"};
    line.insert(line.end(), words.begin(), words.end());
    RC_ASSERT(parsed(line).command == words);
}

TEST(Arguments, AreReadInTheirUnits) {
    const SessionOptions options =
        parsed({"-I100", "--duration=1.5", "-D", "010", "--by", "thread", "--by", "cpu,process"});
    EXPECT_EQ(options.interval, std::chrono::milliseconds(100));
    EXPECT_EQ(options.duration, std::chrono::milliseconds(1500));
    EXPECT_EQ(options.delay, std::chrono::milliseconds(10));
    EXPECT_TRUE(options.grouping.thread && options.grouping.cpu && options.grouping.process);
}

TEST(Arguments, PidsMayComeFromPidofOrPgrep) {
    EXPECT_THAT(parsed({"-p", "1 2\n3,4", "-p5"}).pids, ElementsAre(1, 2, 3, 4, 5));
}

TEST(Arguments, ABadOneIsNamedWithItsRemedy) {
    const std::vector<std::pair<Words, std::string>> cases{
        {{"-I", "0"}, "-I cannot be '0'; give a number from 1"},
        {{"--duration", "nan"}, "--duration cannot be 'nan'"},
        {{"--duration", "5s"}, "--duration cannot be '5s'"},
        {{"--max-rows", "-1"}, "whole number from 1 to 32768"},
        {{"-p", ","}, "-p cannot be empty"},
        {{"-p", "12x"}, "-p cannot be '12x'"},
        {{"--by", "proces"}, "choose from process"},
        {{"-d", ""}, "-d cannot be empty"},
        {{"--format", "xml"}, "choose from table"},
        {{"--frobnicate"}, "--frobnicate"},
        {{"--frobnicate", "--", "true"}, "--frobnicate"},
        {{"--"}, "nothing follows"},
    };
    for (const auto& bad : cases)
        EXPECT_THAT([&] { parsed(bad.first); }, ThrowsMessage<UsageError>(HasSubstr(bad.second)));
}

TEST(FileNames, ExpandHostPidAndRank) {
    EXPECT_EQ(expand_file_name("%h-%p-%r-%%h", {"n1", 42, 3}), "n1-42-3-%h");
    EXPECT_THROW(expand_file_name("100%", {}), UsageError);
    EXPECT_THROW(expand_file_name("%x", {}), UsageError);
}

}  // namespace
}  // namespace verbstat
