"""MongoDB access: the client, error classification, file storage and the data format version."""
