#include "cli/stat.h"

#include "cli/exit_status.h"
#include "cli/output.h"
#include "cli/render/json.h"
#include "cli/render/table.h"
#include "loader/host/machine.h"
#include "loader/session/session.h"

namespace verbstat {

int run_stat(StatRequest request) {
    const bool table = request.format == Format::table;
    const bool to_file = !request.output.empty() && request.output != "-";
    // A table leaves the command's stdout clean, as in perf. A machine format keeps stdout for itself.
    const bool to_stderr = table && request.output.empty() && !request.session.command.empty();
    request.session.command_output_to_stderr = !table && !to_file;
    Output output = to_file ? Output(expand_file_name(request.output, {host_name(), getpid(), job_rank()}))
                            : Output(to_stderr ? STDERR_FILENO : STDOUT_FILENO);

    const Subject subject = request.session.functions.empty() ? Subject::verbs : Subject::functions;
    const Outcome outcome = run_session(request.session, [&](const Report& report) {
        return output.write(table ? render_table(report, output.wants_colour(), subject)
                                  : render_json(report));
    });
    return outcome.status == 0 && request.strict && !outcome.complete ? exit_status::kIncomplete
                                                                      : outcome.status;
}

}  // namespace verbstat
