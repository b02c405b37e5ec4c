//! Zonal managed instance groups. docs/gcp.md lists the calls and their rate.
//!
//! GCP answers both throttling and a denial with a 403, so the text tells them apart.

mod api;
mod availability;
mod catalog;
mod discovery;
mod errors;
mod groups;
mod templates;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;
use spot_expander_core::model::{
    CapacityType, GroupId, HourlyPrice, NodeGroup, Os, PriceKey, Zone,
};

use self::api::Api;
use self::catalog::Catalog;
use self::discovery::{Address, Discovery, Listed};
use self::groups::Groups;
use super::cached::Cached;
use super::naming::gcp::Shape;
use super::paging::Paging;
use super::{Cloud, Failures, Product, Quotes, SetupError, Wanted, keep};
use crate::telemetry::{ApiHealth, ApiResult};

pub struct Gcp {
    api: Api,
    discovery: Option<Discovery>,
    groups: Groups,
    catalog: Cached<Catalog>,
    paging: Paging<(), Catalog>,
}

impl Gcp {
    /// Uses application default credentials.
    pub async fn connect(specs: &[String], health: Arc<ApiHealth>) -> Result<Self, SetupError> {
        let discovery = Discovery::parse(specs)?;
        let api = Api::connect(health).await?;
        let (groups, catalog, paging) = Default::default();
        Ok(Self { api, discovery, groups, catalog, paging })
    }
}

#[async_trait]
impl Cloud for Gcp {
    fn round(&self) -> Duration {
        Duration::from_secs(2)
    }

    async fn discover(&self) -> ApiResult<Vec<NodeGroup>> {
        let Some(discovery) = &self.discovery else { return Ok(Vec::new()) };
        Ok(self.groups.translate_all(&self.api, discovery.find(&self.api).await?).await)
    }

    fn parts(&self, ids: &[GroupId]) -> Vec<Vec<GroupId>> {
        let mut by_zone = BTreeMap::<_, Vec<_>>::new();
        for id in ids {
            let zone = Address::parse(id.as_ref()).map(|address| (address.project, address.zone));
            by_zone.entry(zone).or_default().push(id.clone());
        }
        by_zone.into_values().collect()
    }

    async fn describe(&self, ids: &[GroupId]) -> ApiResult<Vec<NodeGroup>> {
        let wanted: Vec<_> =
            ids.iter().filter_map(|id| Some((id, Address::parse(id.as_ref())?))).collect();
        let zones: BTreeSet<_> =
            wanted.iter().map(|(_, address)| (&address.project, &address.zone)).collect();
        let mut found = Vec::new();
        for (project, zone) in zones {
            for manager in groups::in_zone(&self.api, project, zone).await? {
                let address = manager.self_link.as_deref().and_then(Address::parse);
                let named = wanted.iter().filter(|(_, wanted)| Some(wanted) == address.as_ref());
                found.extend(named.map(|(id, address)| Listed {
                    id: (*id).clone(),
                    address: address.clone(),
                    manager: manager.clone(),
                }));
            }
        }
        Ok(self.groups.translate_all(&self.api, found).await)
    }

    async fn failures(&self, group: &NodeGroup, _: Timestamp) -> ApiResult<Failures> {
        let Some(address) = Address::parse(group.id.as_ref()) else { return Ok(Vec::new()) };
        errors::list(&self.api, &address).await
    }

    async fn prices(&self, market: CapacityType, wanted: &Wanted) -> ApiResult<Quotes> {
        let read = Catalog::read(&self.api, &self.paging);
        let catalog = self.catalog.get(keep::CATALOG, read).await?;
        let known = self.groups.templates.shapes();
        // Only a template tells what is attached to a machine, or how large it really is.
        let shapes =
            wanted.products.iter().filter_map(|Product { instance_type, .. }| {
                let mut known = known.iter().map(|(_, shape)| shape);
                let found = known.find(|shape| shape.machine().instance_type == *instance_type);
                let named = Shape::by_name(instance_type.as_ref());
                found.cloned().or((!named.name.contains('+') && !named.machine().has_accelerators)
                    .then_some(named))
            });
        let quotes = shapes.flat_map(|shape| {
            let quote = |zone: &Zone| quote(&catalog, &shape, zone.as_ref(), market);
            wanted.zones.iter().filter_map(quote).collect::<Vec<_>>()
        });
        Ok(quotes.collect())
    }

    async fn availability(&self, group: &NodeGroup) -> ApiResult<Option<f64>> {
        let mut shapes = self.groups.templates.shapes().into_iter();
        let ours = shapes.find(|(_, shape)| group.machines().contains(&shape.machine()));
        let Some(((_, shape), address)) = ours.zip(Address::parse(group.id.as_ref())) else {
            return Ok(None);
        };
        availability::obtainability(&self.api, &address, &shape).await
    }
}

fn quote(
    catalog: &Catalog,
    shape: &Shape,
    zone: &str,
    market: CapacityType,
) -> Option<(PriceKey, HourlyPrice)> {
    let (region, _) = zone.rsplit_once('-')?;
    let hourly = HourlyPrice::quoted(catalog.price(shape, region, market)?)?;
    let instance_type = shape.machine().instance_type;
    Some((PriceKey { instance_type, os: Os::Linux, market, zone: Some(zone.into()) }, hourly))
}
