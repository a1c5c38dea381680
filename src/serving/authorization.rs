//! Whether a caller may call a path.

use std::time::Duration;

use anyhow::Result;
use kcm_client::{Error, Resource};
use serde_json::{Value, json};

use super::authentication::User;
use super::reviews::Reviews;
use crate::flags::ServingFlags;

const ACCESS_REVIEWS: Resource =
    Resource::new("authorization.k8s.io/v1", "SubjectAccessReview", "subjectaccessreviews");

pub(super) struct Authorizer {
    reviews: Option<Reviews>,
    open_paths: Vec<String>,
    yes_lifetime: Duration,
    no_lifetime: Duration,
}

impl Authorizer {
    pub fn new(flags: &ServingFlags) -> Result<Self> {
        Ok(Self {
            reviews: Reviews::new(&flags.authorization_kubeconfig, ACCESS_REVIEWS)?,
            open_paths: flags.authorization_always_allow_paths.clone(),
            yes_lifetime: flags.authorization_webhook_cache_authorized_ttl,
            no_lifetime: flags.authorization_webhook_cache_unauthorized_ttl,
        })
    }

    pub async fn allows(&self, user: &User, method: &str, path: &str) -> Result<bool, Error> {
        if self.open_paths.iter().any(|pattern| covers(pattern, path))
            || user.groups.iter().any(|group| group == "system:masters")
        {
            return Ok(true);
        }
        let Some(reviews) = &self.reviews else { return Ok(false) };
        let User { username, groups, uid, extra } = user;
        let attributes = json!({"path": path, "verb": method.to_lowercase()});
        let spec = json!({"user": username, "groups": groups, "uid": uid, "extra": extra, "nonResourceAttributes": attributes});
        let is_yes = |status: &Value| status["allowed"] == true;
        Ok(is_yes(
            &reviews
                .review(spec, |status| if is_yes(status) { self.yes_lifetime } else { self.no_lifetime })
                .await?,
        ))
    }
}

fn covers(pattern: &str, path: &str) -> bool {
    let [pattern, path] = [pattern, path].map(|text| text.strip_prefix('/').unwrap_or(text));
    pattern.strip_suffix('*').map_or(pattern == path, |prefix| path.starts_with(prefix))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_is_exact_unless_it_ends_in_a_star() {
        for (pattern, path, expected) in [
            ("/healthz", "/healthz", true),
            ("healthz", "/healthz", true),
            ("/healthz", "/healthz/../metrics", false),
            ("/debug/*", "/debug/explain", true),
            ("", "/metrics", false),
        ] {
            assert_eq!(covers(pattern, path), expected, "{pattern} {path}");
        }
    }
}
