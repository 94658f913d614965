"""The checker: do two models compute the same, and if not, where and why do they differ?

    samples = find_samples(reference)
    comparison = compare(reference, candidate, samples, pairing, measure)

subject, artifact    what is compared: a graph, a model in its framework, or recorded tensors
samples/             the inputs: the user's, and synthetic ones
ports, by_numbers    which inputs, outputs and inner tensors of the two belong together
measures             how far two tensors are apart, and how far they may be
hidden               the tensors to compare where an output would hide a fault
pair, segments       running both sides, whole or one segment at a time
tracing              all inner tensors of a graph, kept on disk
coverage/            what the samples do not reach, and how it is compared
judging, excuses     the differences that are no fault, told with `decisions` and `noise`
locating, causes     the first layer that differs, and a change that makes it agree
comparing, results   the steps in their order, and what they found
checklist            all the comparisons of one command
"""
