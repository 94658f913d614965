"""The verbs: each loads models, does its work, checks it, and puts the result in place."""
