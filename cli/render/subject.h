// What a run measures.
#pragma once

namespace verbstat {

enum class Subject { verbs, functions };

}  // namespace verbstat
