target_sources(_native PRIVATE ops/graph/arrays.cpp ops/graph/groups.cpp ops/graph/id_map.cpp ops/bind/graph.cpp)
set_source_files_properties(ops/graph/arrays.cpp PROPERTIES COMPILE_OPTIONS -fno-trapping-math)
