#include "cli/render/checkup_table.h"

#include "cli/render/grid.h"
#include "cli/render/text.h"

namespace verbstat {

std::string render_table(const Checkup& checkup, bool colour) {
    const Painter paint{colour};
    Grid checks{{"check", "state", "detail"}, {}, 3};
    std::string remedies;
    for (const Check& check : checkup.checks) {
        checks.rows.push_back(
            {text::printable(check.name), Check::kStateNames.at(check.state), text::printable(check.detail)});
        if (check.state != Check::ok)
            remedies += paint(check.state == Check::failed ? Tone::bad : Tone::warning,
                              wrapped(text::printable(check.name + ": " + check.remedy), 2)) +
                        "\n";
    }
    Grid features{{"feature", "works", ""}, {}, 3};
    for (const Feature& feature : checkup.features)
        features.rows.push_back(
            {feature.name, feature.works ? "yes" : "no", text::printable(feature.reason)});

    std::string page = paint(Tone::heading, "Checks") + "\n" + checks.render(paint);
    page += "\n" + paint(Tone::heading, "What will work") + "\n" + features.render(paint);
    if (!remedies.empty()) page += "\n" + paint(Tone::heading, "To fix") + "\n" + remedies;
    return page;
}

}  // namespace verbstat
