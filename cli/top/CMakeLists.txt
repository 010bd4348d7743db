pkg_check_modules(ncursesw REQUIRED IMPORTED_TARGET ncursesw)

add_library(verbstat_top STATIC
  board.cpp columns.cpp gaps.cpp line.cpp pages.cpp reel.cpp row.cpp screen.cpp table.cpp terminal.cpp top.cpp view.cpp)
# The headers of ncurses define macros with names such as `lines` and `columns`.
set_source_files_properties(terminal.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_link_libraries(verbstat_top PUBLIC verbstat_commands PRIVATE fmt::fmt PkgConfig::ncursesw)
