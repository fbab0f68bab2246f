"""What a trace shows beside the packets: what people did, how decisions fell, and what calls sent and got."""
