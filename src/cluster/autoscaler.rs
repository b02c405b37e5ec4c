//! Cluster-autoscaler's release and flags, from its pod.

use std::{collections::BTreeMap, str::FromStr, time::Duration};

use k8s_openapi::api::core::v1::{Container, Pod};
use kube::Api;

use super::Cluster;
use crate::model::{GroupId, Release};

/// The first read comes before we listen, so it must not hold a restart up.
const TIMEOUT: Duration = Duration::from_secs(1);
const READ_EVERY: Duration = Duration::from_mins(1);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PodName {
    /// `None` for our own.
    pub namespace: Option<String>,
    pub name: String,
}

impl FromStr for PodName {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (namespace, name) = text.split_once('/').map_or((None, text), |(a, b)| (Some(a), b));
        let valid = |part: &str| {
            !part.is_empty()
                && part.bytes().all(|c| c.is_ascii_alphanumeric() || b"-.".contains(&c))
        };
        if !valid(name) || !namespace.is_none_or(valid) {
            return Err("write NAME or NAMESPACE/NAME");
        }
        Ok(Self { namespace: namespace.map(str::to_owned), name: name.to_owned() })
    }
}

impl Cluster {
    /// A release that is already known stays: it came from the operator, or from this same pod.
    pub async fn read_autoscaler(&self, pod: &PodName) {
        let namespace = pod.namespace.as_deref().unwrap_or(self.client.default_namespace());
        let api = Api::<Pod>::namespaced(self.client.clone(), namespace);
        let Some(pod) = self.call("pods:get", TIMEOUT, api.get(&pod.name)).await else { return };
        let containers = pod.spec.map(|spec| spec.containers).unwrap_or_default();
        let Some(container) = containers.iter().find(|one| is_autoscaler(one)) else { return };
        self.store.update(|known| {
            let caller = &mut known.facts.caller;
            caller.release = caller.release.or(release(container));
            caller.balances = balances(container);
            caller.maxima = maxima(container);
        });
    }

    pub async fn keep_reading_autoscaler(self, pod: PodName) {
        loop {
            tokio::time::sleep(READ_EVERY).await;
            self.read_autoscaler(&pod).await;
        }
    }
}

/// Split on spaces too, for a command that goes through a shell.
fn words(container: &Container) -> impl Iterator<Item = &str> {
    let parts = container.command.iter().chain(&container.args).flatten();
    parts.flat_map(|part| part.split_whitespace()).map(|word| word.trim_matches(['"', '\'']))
}

fn is_autoscaler(container: &Container) -> bool {
    words(container).any(|word| word.starts_with("--grpc-expander-url"))
}

fn release(container: &Container) -> Option<Release> {
    container.image.as_ref()?.split('@').next()?.rsplit_once(':')?.1.parse().ok()
}

fn balances(container: &Container) -> bool {
    let values =
        words(container).filter_map(|word| word.strip_prefix("--balance-similar-node-groups"));
    values.last().is_some_and(|value| !matches!(&*value.to_lowercase(), "=false" | "=f" | "=0"))
}

/// From `--nodes=MIN:MAX:NAME`. `None` if one can't be read, as where it comes from a variable.
fn maxima(container: &Container) -> Option<BTreeMap<GroupId, u32>> {
    let mut maxima = BTreeMap::new();
    let mut words = words(container);
    while let Some(word) = words.next() {
        let spec = if word == "--nodes" { words.next() } else { word.strip_prefix("--nodes=") };
        if let Some(spec) = spec {
            let mut parts = spec.splitn(3, ':').skip(1);
            let max = parts.next()?.parse().ok()?;
            maxima.insert(parts.next().filter(|name| !name.contains('$'))?.into(), max);
        }
    }
    Some(maxima)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn container(image: &str, command: &[&str]) -> Container {
        let command = Some(command.iter().map(ToString::to_string).collect());
        Container { image: Some(image.into()), command, ..Container::default() }
    }

    #[test]
    fn the_release_is_the_images_tag_or_unknown() {
        let images = [
            "host:5000/ca:v1.36.1",
            "ca:1.32.0-eks.1@sha256:00",
            "ca:latest",
            "ca@sha256:1.33",
            "host:5000/ca",
            "ca:v1.2.0",
        ];
        let releases = images.map(|image| release(&container(image, &[])).map(|release| release.0));
        assert_eq!(releases, [Some(36), Some(32), None, None, None, None]);
    }

    #[test]
    fn flags_are_read_in_both_spellings_and_through_a_shell() {
        let shell = container(
            "",
            &["sh", "-c", "ca --nodes=0:5:a --nodes '1:9:b' --balance-similar-node-groups"],
        );
        assert_eq!(
            (balances(&shell), maxima(&shell)),
            (true, Some([("a".into(), 5), ("b".into(), 9)].into()))
        );
        let indirect =
            container("", &["--balance-similar-node-groups=false", "--nodes=0:$(MAX):a"]);
        assert_eq!((balances(&indirect), maxima(&indirect)), (false, None));
    }
}
