"""The wire: the service's stubs, and what server and client must agree on."""

MAX_MESSAGE_BYTES = 32 * 2**20

MESSAGE_SIZE_OPTIONS = (
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.max_send_message_length", MAX_MESSAGE_BYTES),
)
