set(sampling ops/sampling/exclusion.cpp ops/sampling/floyd.cpp ops/sampling/index.cpp ops/sampling/labor.cpp
  ops/sampling/neighbor.cpp ops/sampling/rejection.cpp ops/sampling/relabel.cpp ops/sampling/segment_picks.cpp
  ops/sampling/timed.cpp)
target_sources(_native PRIVATE ${sampling} ops/bind/sampling.cpp ops/bind/segments.cpp)
# Unfused arithmetic gives the same picks on every CPU. The other two flags change no result; they let loops vectorise.
set_source_files_properties(${sampling} PROPERTIES
  COMPILE_OPTIONS "-ffp-contract=off;-fno-trapping-math;-fno-math-errno")
