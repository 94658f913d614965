"""The names that runtimes expect in a step of generation. They are optimum's."""

PAST, PRESENT = "past_key_values.", "present."
DECODER_IDS = "decoder_input_ids"
ENCODED = "last_hidden_state"
"""The encoder's output."""
ENCODER_STATES, ENCODER_MASK = "encoder_hidden_states", "encoder_attention_mask"
"""The same as an input of the decoder, and its mask."""


def is_cross_attention(name: str) -> bool:
    """Whether this part of a cache is computed from the encoder's output, once for all steps."""
    return name.startswith((PAST, PRESENT)) and ".encoder." in name
