"""What goes over the network: addresses, deadlines, headers and bodies, signatures, and received mail."""
