//! Spot prices from EC2, on-demand prices from the Pricing API.

use std::collections::{BTreeMap, BTreeSet};

use aws_sdk_ec2::primitives::DateTime;
use aws_sdk_ec2::types::InstanceType;
use aws_sdk_pricing::types::{Filter, FilterType};
use spot_expander_core::model::{CapacityType, HourlyPrice, Os, PriceKey};

use super::api::Api;
use crate::cloud::naming;
use crate::cloud::paging::Paging;
use crate::cloud::{Quotes, Wanted};
use crate::telemetry::ApiResult;

const TYPES_PER_CALL: usize = 100;

#[derive(Default)]
pub struct PriceLists {
    spot: Paging<SpotQuery, Newest>,
    on_demand: Paging<OnDemandQuery, Quotes>,
}

/// Each price with when it last changed.
type Newest = BTreeMap<PriceKey, (Option<DateTime>, HourlyPrice)>;

#[derive(PartialEq)]
struct SpotQuery {
    products: Vec<String>,
    types: Vec<InstanceType>,
}

#[derive(Clone, Copy, PartialEq)]
struct OnDemandQuery {
    os: Os,
    tenancy: &'static str,
    family: &'static str,
}

pub async fn spot(api: &Api, lists: &PriceLists, wanted: &Wanted) -> ApiResult<Quotes> {
    let products = systems(wanted).into_iter().flat_map(|os| {
        let product = match os {
            Os::Linux => "Linux/UNIX",
            Os::Windows => "Windows",
            Os::Rhel => "Red Hat Enterprise Linux",
            Os::Suse => "SUSE Linux",
        };
        [product.to_owned(), format!("{product} (Amazon VPC)")]
    });
    let products: Vec<_> = products.collect();
    let types: BTreeSet<_> = wanted.products.iter().map(|it| it.instance_type.as_ref()).collect();
    let types: Vec<InstanceType> = types.into_iter().map(Into::into).collect();
    let queries = types.chunks(TYPES_PER_CALL);
    let queries =
        queries.map(|types| SpotQuery { products: products.clone(), types: types.into() });
    let mut list = lists.spot.resume(queries.collect()).await;
    // A start time of now yields each pool's latest change, however old.
    let now = DateTime::from(list.began);
    while let Some((SpotQuery { products, types }, token)) = list.next_page() {
        let query = (api.ec2.describe_spot_price_history())
            .start_time(now)
            .set_product_descriptions(Some(products.clone()))
            .set_instance_types(Some(types.clone()));
        let page = query.set_next_token(token).send().await;
        let page = list.heed(api.check("ec2:DescribeSpotPriceHistory", page))?;
        for row in page.spot_price_history() {
            let Some((key, price)) = spot_row(row) else { continue };
            let changed = row.timestamp().copied();
            if list.read.get(&key).is_none_or(|&(latest, _)| latest < changed) {
                list.read.insert(key, (changed, price));
            }
        }
        list.turn(page.next_token());
    }
    Ok(list.finish().into_iter().map(|(key, (_, price))| (key, price)).collect())
}

fn spot_row(row: &aws_sdk_ec2::types::SpotPrice) -> Option<(PriceKey, HourlyPrice)> {
    let key = PriceKey {
        instance_type: row.instance_type()?.as_str().into(),
        os: naming::aws::os(row.product_description()?.as_str()),
        market: CapacityType::Spot,
        zone: Some(row.availability_zone()?.into()),
    };
    Some((key, HourlyPrice::quoted_as(row.spot_price()?)?))
}

/// Lists the whole region: about ten pages, where a call per type would often be more.
pub async fn on_demand(api: &Api, lists: &PriceLists, wanted: &Wanted) -> ApiResult<Quotes> {
    let Some(pricing) = &api.pricing else { return Ok(Vec::new()) };
    let mut kinds = vec![("Shared", "Compute Instance")];
    if wanted.products.iter().any(|product| product.instance_type.as_ref().contains(".metal")) {
        kinds.push(("Dedicated", "Compute Instance (bare metal)"));
    }
    let queries = systems(wanted).into_iter().flat_map(|os| {
        kinds.iter().map(move |&(tenancy, family)| OnDemandQuery { os, tenancy, family })
    });
    let mut list = lists.on_demand.resume(queries.collect()).await;
    while let Some((&OnDemandQuery { os, tenancy, family }, token)) = list.next_page() {
        let filters = filters(&api.region, os, tenancy, family);
        let query = pricing.get_products().service_code("AmazonEC2").set_filters(Some(filters));
        let page = query.set_next_token(token).send().await;
        let page = list.heed(api.check("pricing:GetProducts", page))?;
        list.read.extend(page.price_list().iter().filter_map(|json| product(json, os)));
        list.turn(page.next_token());
    }
    Ok(list.finish())
}

fn systems(wanted: &Wanted) -> BTreeSet<Os> {
    wanted.products.iter().map(|product| product.os).collect()
}

fn filters(region: &str, os: Os, tenancy: &str, family: &str) -> Vec<Filter> {
    let system = match os {
        Os::Linux => "Linux",
        Os::Windows => "Windows",
        Os::Rhel => "RHEL",
        Os::Suse => "SUSE",
    };
    let terms = [
        ("regionCode", region),
        ("operatingSystem", system),
        ("licenseModel", "No License required"),
        ("preInstalledSw", "NA"),
        ("capacitystatus", "Used"),
        ("marketoption", "OnDemand"),
        ("tenancy", tenancy),
        ("productFamily", family),
    ];
    let filter = |(field, value)| {
        Filter::builder().r#type(FilterType::TermMatch).field(field).value(value).build().ok()
    };
    terms.into_iter().filter_map(filter).collect()
}

fn product(json: &str, os: Os) -> Option<(PriceKey, HourlyPrice)> {
    let listing = serde_json::from_str::<serde_json::Value>(json).ok()?;
    let instance_type = listing["product"]["attributes"]["instanceType"].as_str()?.into();
    let terms = listing["terms"]["OnDemand"].as_object()?.values();
    let dimensions =
        terms.filter_map(|term| term["priceDimensions"].as_object()).flat_map(|all| all.values());
    let price = dimensions.map(|dimension| &dimension["pricePerUnit"]).find_map(|amounts| {
        ["USD", "CNY"]
            .iter()
            .find_map(|currency| HourlyPrice::quoted_as(amounts[currency].as_str()?))
    })?;
    Some((PriceKey { instance_type, os, market: CapacityType::OnDemand, zone: None }, price))
}
