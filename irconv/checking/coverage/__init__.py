"""What the samples do not reach: find it, and compare it in other ways.

parts        the layers, weights and branches that are counted
reach        which of them influenced the tensors that were compared
structure    the segments that are the same on both sides, node for node
weights      the weights that are, element for element
probes       segments cut out of both sides, for the rest
inner        the inputs that are made up for those
survey       these steps in their order
"""
