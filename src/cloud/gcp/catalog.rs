//! Prices from the billing catalog. It has no field for the machine type, so rates are found by
//! their descriptions, and a machine's price is the sum of its parts.

use std::collections::{BTreeMap, HashMap};
use std::sync::LazyLock;

use google_cloud_billing_v1::model::Sku;
use regex::Regex;
use spot_expander_core::model::CapacityType;

use super::api::Api;
use crate::cloud::naming::gcp::{Gpus, MachineSize, Shape};
use crate::cloud::paging::Paging;
use crate::telemetry::ApiResult;

pub const ACTION: &str = "cloudbilling.services.skus.list";
const COMPUTE_ENGINE: &str = "services/6F81-5844-456A";
/// Only one page is in memory at a time. The default of 5,000 would be tens of megabytes.
const PAGE: i32 = 1000;
const HOURS_PER_MONTH: f64 = 730.0;

/// Anchored, which keeps out commitments, sole tenancy, premiums and reservations.
static DESCRIPTION: LazyLock<Option<Regex>> = LazyLock::new(|| {
    Regex::new(
        r"(?x) ^ (?<spot>(spot\ )?preemptible\ )?
        (   (?<series>[a-z][0-9][a-z]*\ )? (?<kind>compute\ optimized\ |memory-optimized\ )? (amd\ |arm\ |intel\ )?
            (predefined\ |(?<custom>custom\ (?<extended>extended\ )?))? (instance\ )? (?<part>core|ram|local\ ssd)
          | (?<gpu>[a-z0-9\ ]+?)(\ gpu|(?<size>\ [0-9]+gb)(\ gpu)?)
          | ssd\ backed\ local\ storage
        )
        (?<attached>\ attached\ to\ (spot\ )?preemptible\ vms)? (\ (running\ )?in\ .+)? $",
    )
    .ok()
});

/// Hourly rates per vCPU, GiB or GPU, by region and market, under names such as `n2 custom ram`.
#[derive(Default)]
pub struct Catalog(BTreeMap<(String, CapacityType), HashMap<String, f64>>);

impl Catalog {
    pub async fn read(api: &Api, paging: &Paging<(), Self>) -> ApiResult<Self> {
        let mut list = paging.resume(vec![()]).await;
        while let Some(((), token)) = list.next_page() {
            let query = api.catalog.list_skus().set_parent(COMPUTE_ENGINE).set_page_size(PAGE);
            let page =
                api.call(ACTION, query.set_page_token(token.unwrap_or_default()).send()).await;
            let page = list.heed(page)?;
            page.skus.iter().for_each(|sku| list.read.add(sku));
            list.turn(Some(page.next_page_token));
        }
        Ok(list.finish())
    }

    fn add(&mut self, sku: &Sku) {
        let Some(((market, part), rate)) = part(&sku.description).zip(hourly(sku)) else { return };
        for region in &sku.service_regions {
            self.0.entry((region.clone(), market)).or_default().insert(part.clone(), rate);
        }
    }

    /// `None` unless every part has a rate: a machine priced without its GPUs would win every time.
    pub fn price(&self, shape: &Shape, region: &str, market: CapacityType) -> Option<f64> {
        let rates = self.0.get(&(region.to_owned(), market))?;
        let series = match shape.name.split('-').take(2).collect::<Vec<_>>()[..] {
            ["a3", "megagpu"] => "a3plus",
            ["a3", "ultragpu"] if rates.contains_key("a3ultra core") => "a3ultra",
            _ => shape.series(),
        };
        let rate = |part: &str| rates.get(&format!("{series} {part}")).copied();
        // Some series bill custom types at their predefined rates.
        let base = |part: &str| {
            rate(&format!("custom {part}")).filter(|_| shape.is_custom()).or_else(|| rate(part))
        };
        let MachineSize { cpus, gib: memory } = shape.billed_size()?;
        let included = if series == "n1" { 6.5 } else { 8.0 } * cpus;
        let extended =
            if shape.name.ends_with("-ext") { (memory - included).max(0.0) } else { 0.0 };

        let mut price = cpus * base("core")? + (memory - extended) * base("ram")?;
        if extended > 0.0 {
            price += extended * rate("extended ram")?;
        }
        if let Some(Gpus { model, count }) = &shape.gpus {
            price += f64::from(*count) * gpu_rate(rates, model)?;
        }
        if shape.local_ssd_gib > 0 {
            price += f64::from(shape.local_ssd_gib)
                * rate("local ssd").or(rates.get("local ssd").copied())?;
        }
        Some(price)
    }
}

fn part(description: &str) -> Option<(CapacityType, String)> {
    let description = description.to_lowercase();
    let found = DESCRIPTION.as_ref()?.captures(&description)?;
    let text = |name| found.name(name).map(|found| found.as_str().trim());
    let market = if text("spot").or(text("attached")).is_some() {
        CapacityType::Spot
    } else {
        CapacityType::OnDemand
    };
    let Some(part) = text("part") else {
        let gpu = text("gpu")
            .map(|name| gpu_part(&format!("{name} {}", text("size").unwrap_or_default())));
        return Some((market, gpu.unwrap_or("local ssd".into())));
    };
    let series = text("series").unwrap_or(match text("kind") {
        Some("compute optimized") => "c2",
        Some(_) => "m1",
        None => "n1",
    });
    let variant = if text("extended").is_some() {
        "extended "
    } else if text("custom").is_some() {
        "custom "
    } else {
        ""
    };
    Some((market, format!("{series} {variant}{part}")))
}

/// `nvidia-h100-mega-80gb` and "Nvidia H100 80GB Plus" alike become `gpu h100 mega 80gb`.
fn gpu_part(name: &str) -> String {
    let words =
        name.split([' ', '-']).filter(|word| !["", "nvidia", "tesla", "pro"].contains(word));
    let mut words: Vec<_> = words.map(|word| if word == "plus" { "mega" } else { word }).collect();
    words.sort_by_key(|word| word.ends_with("gb"));
    format!("gpu {}", words.join(" "))
}

/// A name with no memory size also fits the catalog's names that have one, and takes the dearest.
fn gpu_rate(rates: &HashMap<String, f64>, name: &str) -> Option<f64> {
    let wanted = gpu_part(name);
    let sized = rates.iter().filter(|(part, _)| {
        part.rsplit_once(' ').is_some_and(|(model, size)| model == wanted && size.ends_with("gb"))
    });
    rates.get(&wanted).copied().or_else(|| sized.map(|(_, rate)| *rate).reduce(f64::max))
}

fn hourly(sku: &Sku) -> Option<f64> {
    sku.category
        .as_ref()
        .filter(|category| ["OnDemand", "Preemptible"].contains(&category.usage_type.as_str()))?;
    let expression = sku.pricing_info.last()?.pricing_expression.as_ref()?;
    // A free allowance comes first, where there is one.
    let money = expression.tiered_rates.last()?.unit_price.as_ref()?;
    let rate = money.units as f64 + f64::from(money.nanos) / 1e9;
    match expression.usage_unit.rsplit('.').next()? {
        "h" => Some(rate),
        "mo" => Some(rate / HOURS_PER_MONTH),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn descriptions_are_read_as_parts() {
        for (description, market, name) in [
            ("N2 Instance Core running in Americas", CapacityType::OnDemand, "n2 core"),
            (
                "Spot Preemptible N2D AMD Instance Ram running in Paris",
                CapacityType::Spot,
                "n2d ram",
            ),
            ("N1 Predefined Instance Core running in EMEA", CapacityType::OnDemand, "n1 core"),
            ("T2A Arm Instance Core running in Iowa", CapacityType::OnDemand, "t2a core"),
            ("Compute optimized Ram running in Americas", CapacityType::OnDemand, "c2 ram"),
            (
                "Memory-optimized Instance Core running in Americas",
                CapacityType::OnDemand,
                "m1 core",
            ),
            (
                "M3 Memory-optimized Instance Core running in Americas",
                CapacityType::OnDemand,
                "m3 core",
            ),
            (
                "Spot Preemptible Custom Instance Core running in Americas",
                CapacityType::Spot,
                "n1 custom core",
            ),
            (
                "N2D AMD Custom Extended Ram running in Americas",
                CapacityType::OnDemand,
                "n2d extended ram",
            ),
            (
                "Nvidia Tesla T4 GPU attached to Spot Preemptible VMs running in Americas",
                CapacityType::Spot,
                "gpu t4",
            ),
            (
                "Nvidia Tesla A100 80GB GPU running in Americas",
                CapacityType::OnDemand,
                "gpu a100 80gb",
            ),
            ("SSD backed Local Storage", CapacityType::OnDemand, "local ssd"),
            (
                "SSD backed Local Storage attached to Spot Preemptible VMs in Milan",
                CapacityType::Spot,
                "local ssd",
            ),
            (
                "C4D Instance Local SSD running in Frankfurt",
                CapacityType::OnDemand,
                "c4d local ssd",
            ),
        ] {
            assert_eq!(part(description), Some((market, name.into())), "{description}");
        }
    }

    #[test]
    fn a_gpu_is_found_however_the_catalog_orders_and_sizes_its_name() {
        let listed = [
            ("Nvidia H100 80GB GPU", 1.0),
            ("Nvidia H100 80GB Plus GPU", 2.0),
            ("H200 141GB GPU", 3.0),
            ("RTX 6000 96GB", 4.0),
            ("A3Plus Instance Core", 10.0),
            ("A3Plus Instance Ram", 100.0),
        ];
        let rates = listed
            .map(|(name, rate)| (part(&format!("{name} running in Americas")).unwrap().1, rate));
        let catalog = Catalog([(("here".into(), CapacityType::OnDemand), rates.into())].into());
        for (gpu, price) in [
            ("nvidia-h100-80gb", Some(111.0)),
            ("nvidia-h100-mega-80gb", Some(112.0)),
            ("nvidia-h200-141gb", Some(113.0)),
            ("nvidia-rtx-pro-6000", Some(114.0)),
            ("nvidia-h200-282gb", None),
        ] {
            let shape = Shape {
                size: Some(MachineSize { cpus: 1.0, gib: 1.0 }),
                gpus: Some(Gpus { model: gpu.into(), count: 1 }),
                ..Shape::named("a3-megagpu-8g")
            };
            assert_eq!(catalog.price(&shape, "here", CapacityType::OnDemand), price, "{gpu}");
        }
    }

    #[test]
    fn look_alikes_are_not() {
        for description in [
            "N2 Sole Tenancy Instance Core running in Americas",
            "Sole Tenancy Premium for N2 Instance Core running in Americas",
            "Commitment v1: N2 Cpu in Americas for 1 Year",
            "Reserved N2 Instance Core running in Americas",
            "Nvidia L4 GPU attached to DWS Defined Duration VMs running in Iowa",
            "Memory Optimized Upgrade Premium for Memory-optimized Instance Core running in Americas",
        ] {
            assert_eq!(part(description), None, "{description}");
        }
    }
}
