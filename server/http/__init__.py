"""What all wires share on the way in and out: the gateway, authentication, bodies and streams."""
