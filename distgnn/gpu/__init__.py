"""How batches and feature rows reach a GPU, and sampling on it.

A thread beside the trainer's packs each batch into pinned memory. One copy uploads it, on a stream that also gathers
its features, so both overlap the previous step's arithmetic. The host queues at most three steps, and a step reads
nothing back.

One kernel takes each feature row from the first place that has it: the GPU's cache, the host's pinned memory through
UVA, or the rows that were fetched ahead for this batch. Those are other hosts' rows, and also the host's own if pinning
is refused or would take over 80% of the available memory.

Sampling on the GPU runs ahead in a thread and a stream of its own, since it reads each hop's size back. From a pinned
graph, picks that pass over whole rows first copy them in aligned reads. The partitions always sample for evaluation.
"""
