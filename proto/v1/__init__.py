"""The wire: the service's stubs, and what server and client must agree on."""

MAX_MESSAGE_BYTES = 32 * 2**20
SMALL_MESSAGE_BYTES = 2**18  # a request up to this size never waits to be read
SIZE_HEADER = "x-request-bytes"  # gRPC does not tell a server the size of an unread message

MESSAGE_SIZE_OPTIONS = (
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.max_send_message_length", MAX_MESSAGE_BYTES),
)
