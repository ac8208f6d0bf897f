"""Caption decoders, one per module. Their base class is `models.decoder.CaptionDecoder`."""
