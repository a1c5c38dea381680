//! Comparing image references, which mirrors and runtimes spell in different ways.

/// A reference without its registry. Missing parts are empty.
#[derive(Clone, Copy)]
pub struct Image<'a> {
    namespace: &'a str,
    repository: &'a str,
    tag: &'a str,
    digest: &'a str,
}

impl<'a> Image<'a> {
    pub fn of(reference: &'a str) -> Self {
        let (tagged, digest) = reference.split_once('@').unwrap_or((reference, ""));
        let (folders, last) = tagged.rsplit_once('/').unwrap_or(("", tagged));
        let (repository, tag) = last.split_once(':').unwrap_or((last, ""));
        let (first, rest) = folders.split_once('/').unwrap_or((folders, ""));
        let has_registry = first.contains(['.', ':']) || first == "localhost";
        Self { namespace: if has_registry { rest } else { folders }, repository, tag, digest }
    }

    /// Whether one could be a mirror's copy of the other.
    pub fn is_same_as(self, other: Self) -> bool {
        (self.repository, self.tag, self.digest) == (other.repository, other.tag, other.digest)
    }

    /// Whether they differ at most in registry and version.
    pub fn is_release_of(self, other: Self) -> bool {
        (self.namespace, self.repository) == (other.namespace, other.repository)
    }

    /// Whether a container whose status has this `image` and `imageID` runs it.
    pub fn is_running_as(self, image: &str, id: &str) -> bool {
        if !self.digest.is_empty() {
            return id.rsplit('@').next() == Some(self.digest);
        }
        let running = Image::of(image);
        self.repository == running.repository && (self.tag.is_empty() || self.tag == running.tag)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn registries_never_count_and_namespaces_only_for_releases() {
        for (a, b, same, release) in [
            ("pg:15", "mirror.example:5000/library/pg:15", true, false),
            ("pg:15", "pg:16", false, true),
            ("pg:15", "pg:15@sha256:a", false, true),
            ("kb/tools:1", "localhost/kb/tools:2", false, true),
            ("kb/tools:1", "other/tools:1", true, false),
        ] {
            let (a, b) = (Image::of(a), Image::of(b));
            assert_eq!((a.is_same_as(b), a.is_release_of(b)), (same, release));
        }
    }

    #[test]
    fn a_digest_decides_and_otherwise_name_and_tag() {
        for (spec, image, id, expected) in [
            ("pg:15", "mirror.example/library/pg:15", "", true),
            ("pg:16", "pg:15", "", false),
            ("pg", "pg:latest", "", true),
            ("pg:15@sha256:a", "sha256:c", "mirror.example/pg@sha256:a", true),
            ("pg:15@sha256:a", "pg:15", "mirror.example/pg@sha256:b", false),
        ] {
            assert_eq!(Image::of(spec).is_running_as(image, id), expected, "{spec} {image} {id}");
        }
    }
}
