"""What SPEC.md defines: the manifest, a shard's header, and the rules that they can break."""
