"""The captioning model and its components: frontends, augmentations, encoders and decoders.

The attribute names of modules are state-dict keys, and the constructor arguments of registered
classes are stored in configs. Renaming either breaks saved models.
"""
