target_sources(_native PRIVATE ops/embeddings/rows.cpp ops/bind/embeddings.cpp)
# Or the loops would not vectorise, for their square roots and comparisons.
set_source_files_properties(ops/embeddings/rows.cpp PROPERTIES COMPILE_OPTIONS "-fno-math-errno;-fno-trapping-math")
