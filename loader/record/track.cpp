#include "loader/record/track.h"

#include "loader/model/catalogue.h"
#include "loader/record/sums.h"

namespace verbstat::recording {

void Track::read_ahead() {
    if (ahead_ || ended_) return;
    std::optional<Report> next = reader_.next();
    cut_ = !next;
    ended_ = !next || next->type == Report::total;
    (ended_ ? total_ : ahead_) = std::move(next);
}

Report::Time Track::start() {
    read_ahead();
    return ahead_ ? ahead_->start : total_ ? total_->start : header().created;
}

const Report* Track::peek() {
    for (read_ahead(); ahead_ && window_; read_ahead()) {
        const Report::Time middle = middle_of(*ahead_);
        if (middle >= window_->from && middle < window_->to) break;
        ended_ = middle >= window_->to;
        ahead_.reset();
    }
    return ahead_ ? &*ahead_ : nullptr;
}

Report Track::take() {
    Report interval = std::exchange(ahead_, std::nullopt).value_or(Report{});
    extend(so_far_, interval);
    return interval;
}

std::optional<Report> Track::total() {
    while (peek() != nullptr) take();
    std::optional<Report> total = std::exchange(window_ || !total_ ? so_far_ : total_, std::nullopt);
    so_far_.reset();
    // A cut that comes after the whole window has cost nothing.
    const bool covered = window_ && total && end_of(*total) + header().interval / 2 >= window_->to;
    if (!cut_ || covered) return total;
    if (!total) {
        total.emplace().start = window_ ? std::max(window_->from, header().created) : header().created;
        for (const KnownSeries& series : kKnownSeries) {
            if (series.kind != Kind::metric)
                total->health.unobserved.push_back(
                    {std::string(series.name), {}, "the recording was cut first"});
        }
    }
    total->health.lose("cut_recording", 1);
    return total;
}

void Track::expect_end() {
    if (ended_ && !cut_ && !window_) reader_.expect_end();
}

Report Track::dressed(Report report, Report::Type type) const {
    report.type = type;
    report.run = header().run;
    report.host = header().host;
    report.rank = header().rank;
    report.command = header().command;
    return report;
}

}  // namespace verbstat::recording
