//! Cluster-autoscaler's ids and `--node-group-auto-discovery` syntax for GCE.

use std::collections::BTreeSet;

use google_cloud_compute_v1::model::InstanceGroupManager;
use spot_expander_core::model::GroupId;
use spot_expander_core::settings::Pattern;

use super::api::Api;
use crate::cloud::{SetupError, spec_pairs, variable};
use crate::telemetry::{ApiResult, Fault};

pub const LIST: &str = "compute.instanceGroupManagers.list";
const EVERY_ZONE: &str = "compute.instanceGroupManagers.list in every zone";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    pub project: String,
    pub zone: String,
    pub name: String,
}

impl Address {
    /// Of any zonal resource. What comes before `projects/` differs between builds.
    pub fn parse(url: &str) -> Option<Self> {
        let parts: Vec<_> = url.split_once("projects/")?.1.split('/').collect();
        let [project, "zones", zone, _, name] = parts[..] else { return None };
        // These become parts of a URL that we call with our credential.
        let safe = |part: &str| {
            part.starts_with(|c: char| c.is_ascii_alphanumeric())
                && part.bytes().all(|c| c.is_ascii_alphanumeric() || b"-.:".contains(&c))
        };
        [project, zone, name].into_iter().all(safe).then(|| Self {
            project: project.into(),
            zone: zone.into(),
            name: name.into(),
        })
    }

    pub fn region(&self) -> &str {
        self.zone.rsplit_once('-').map_or(&self.zone, |(region, _)| region)
    }

    fn id(&self) -> GroupId {
        let Self { project, zone, name } = self;
        format!("https://www.googleapis.com/compute/v1/projects/{project}/zones/{zone}/instanceGroups/{name}").as_str().into()
    }
}

/// A managed group as the API lists it.
pub struct Listed {
    pub id: GroupId,
    pub address: Address,
    pub manager: InstanceGroupManager,
}

pub struct Discovery {
    project: String,
    /// Any of them selects a group.
    names: Vec<Pattern>,
}

impl Discovery {
    /// `None` with no spec: groups are then learned from requests, whose ids name their project.
    pub fn parse(specs: &[String]) -> Result<Option<Self>, SetupError> {
        let pattern = |spec: &String| {
            let pairs = spec_pairs(spec, "mig:").filter(|pairs| {
                pairs.iter().all(|(key, _)| ["namePrefix", "min", "max"].contains(key))
            });
            let prefix =
                pairs.and_then(|pairs| pairs.into_iter().find(|(key, _)| *key == "namePrefix"));
            let pattern =
                prefix.and_then(|(_, prefix)| Pattern::new(&format!("(?:{prefix}).+")).ok());
            pattern.ok_or_else(|| SetupError::Spec {
                spec: spec.clone(),
                syntax: "mig:namePrefix=PREFIX[,min=N][,max=N]",
            })
        };
        let names = specs.iter().map(pattern).collect::<Result<Vec<_>, _>>()?;
        match variable("GOOGLE_CLOUD_PROJECT") {
            _ if names.is_empty() => Ok(None),
            Some(project) => Ok(Some(Self { project, names })),
            None => Err(SetupError::Environment(
                "set GOOGLE_CLOUD_PROJECT to the project to discover groups in".into(),
            )),
        }
    }

    pub async fn find(&self, api: &Api) -> ApiResult<Vec<Listed>> {
        let (mut found, mut unreachable) = (Vec::new(), BTreeSet::new());
        let list = api.managers.aggregated_list().set_project(&self.project);
        // The version of the API that the SDK asks for always acts as with `returnPartialSuccess`.
        let page = |token| list.clone().set_page_token(token).send();
        api.pages(LIST, page, |page| {
            unreachable.extend(page.unreachables);
            found.extend(
                page.items
                    .into_values()
                    .flat_map(|scope| scope.instance_group_managers)
                    .filter_map(|manager| {
                        let address = Address::parse(manager.self_link.as_ref()?)?;
                        self.names.iter().any(|name| name.matches(&address.name)).then(|| Listed {
                            id: address.id(),
                            address,
                            manager,
                        })
                    }),
            );
            page.next_page_token
        })
        .await?;
        let zones: Vec<_> = unreachable.into_iter().collect();
        let fault = Fault::failed(&format!("GCP can't reach {}", zones.join(", ")));
        api.health.record(EVERY_ZONE, zones.is_empty().then_some(()).ok_or(fault)).ok();
        Ok(found)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_zonal_ids_with_plain_parts_are_followed() {
        let address = Address::parse(
            "https://other.example/v1/projects/a.com:p/zones/us-east1-b/instanceGroups/g",
        )
        .unwrap();
        assert_eq!(
            (&*address.project, address.region(), &*address.name),
            ("a.com:p", "us-east1", "g")
        );
        for url in [
            "g",
            "projects/p/regions/r/instanceGroups/g",
            "projects/../zones/z/instanceGroups/g",
            "projects/p/zones/z/instanceGroups/g?x",
        ] {
            assert_eq!(Address::parse(url), None, "{url}");
        }
    }
}
