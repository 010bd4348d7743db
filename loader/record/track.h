// One recording's way through a replay: its intervals within a window, and then its total.
#pragma once

#include "loader/record/reader.h"

namespace verbstat::recording {

struct Window {
    Report::Time from = Report::Time::min();
    Report::Time to = Report::Time::max();
};

class Track {
public:
    Track(const std::string& path, bool frugal) : reader_(path, frugal) {}

    [[nodiscard]] const Header& header() const { return reader_.header(); }
    [[nodiscard]] const std::string& name() const { return reader_.lines().name(); }

    // When counting began. It waits for the first report, and comes before any other reading.
    Report::Time start();
    void limit(const Window& window) { window_ = window; }

    // The next interval, which may have to be waited for. Null after the last.
    const Report* peek();
    Report take();
    // The sum of the intervals that have been taken.
    [[nodiscard]] const std::optional<Report>& so_far() const { return so_far_; }

    // Takes the remaining intervals. Nothing if a window holds none.
    std::optional<Report> total();
    void expect_end();

    // Gives a report what the header holds for it.
    [[nodiscard]] Report dressed(Report report, Report::Type type) const;

private:
    void read_ahead();

    Reader reader_;
    std::optional<Window> window_;
    std::optional<Report> ahead_, so_far_, total_;
    bool ended_ = false;
    bool cut_ = false;
};

}  // namespace verbstat::recording
