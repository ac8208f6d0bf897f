"""Stage outputs, and the manifests that record what each was built from."""
