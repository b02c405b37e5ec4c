//! The Retail Prices API. It needs no credential.

use std::collections::BTreeMap;

use azure_core_legacy::Url;
use jiff::Timestamp;
use serde::Deserialize;
use spot_expander_core::model::{CapacityType, HourlyPrice, Os, PriceKey};

use super::api::Api;
use super::http::Lane;
use crate::cloud::cached::Cached;
use crate::cloud::naming::azure::canonical;
use crate::cloud::paging::Paging;
use crate::cloud::{Quotes, keep};
use crate::telemetry::ApiResult;
use crate::timeouts;

pub const ACTION: &str = "retail-prices";

pub struct RetailPrices {
    endpoint: Option<Url>,
    lane: Lane,
    quotes: Cached<Quotes>,
    /// Of a region.
    paging: Paging<String, Newest>,
}

/// Each price with when it took effect.
type Newest = BTreeMap<PriceKey, (Option<Timestamp>, HourlyPrice)>;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Page {
    items: Vec<Row>,
    next_page_link: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Row {
    arm_sku_name: String,
    sku_name: String,
    meter_name: String,
    product_name: String,
    retail_price: f64,
    effective_start_date: Option<Timestamp>,
    effective_end_date: Option<Timestamp>,
}

impl RetailPrices {
    pub fn new(endpoint: Option<Url>, client: reqwest::Client) -> Self {
        Self {
            endpoint,
            lane: Lane::new(client),
            quotes: Cached::default(),
            paging: Paging::default(),
        }
    }

    pub async fn quotes(
        &self,
        api: &Api,
        location: &str,
        market: CapacityType,
    ) -> ApiResult<Quotes> {
        let all = self.quotes.get(keep::RETAIL_PRICES, self.read(api, location)).await?;
        Ok(all.iter().filter(|(key, _)| key.market == market).cloned().collect())
    }

    /// Lists the whole region, because its filters heed case and scale sets' sizes don't.
    async fn read(&self, api: &Api, location: &str) -> ApiResult<Quotes> {
        let Some(mut url) = self.endpoint.clone() else { return Ok(Vec::new()) };
        url.set_path("/api/retail/prices");
        let filter = format!(
            "serviceName eq 'Virtual Machines' and priceType eq 'Consumption' and armRegionName eq '{location}'"
        );
        let query = [("api-version", "2023-01-01-preview"), ("$filter", &filter)];
        let (mut list, now) = (self.paging.resume(vec![location.into()]).await, Timestamp::now());
        while let Some((_, link)) = list.next_page() {
            let client = &self.lane.client;
            let request =
                link.map_or(client.get(url.clone()).query(&query), |link| client.get(link));
            let page = self.lane.json(request.timeout(timeouts::PRICE_PAGE)).await;
            let page: Page = list.heed(api.check(ACTION, page))?;
            for row in page.items {
                let Some((key, price)) = row.quote(now) else { continue };
                if list.read.get(&key).is_none_or(|(since, _)| *since < row.effective_start_date) {
                    list.read.insert(key, (row.effective_start_date, price));
                }
            }
            list.turn(page.next_page_link);
        }
        Ok(list.finish().into_iter().map(|(key, (_, price))| (key, price)).collect())
    }
}

impl Row {
    fn quote(&self, now: Timestamp) -> Option<(PriceKey, HourlyPrice)> {
        let in_force = self.effective_start_date.is_none_or(|start| start <= now)
            && self.effective_end_date.is_none_or(|end| now < end);
        // Machines have no one name: most start with "Virtual Machines", and some with their series.
        let product = self.product_name.to_lowercase().replace(' ', "");
        let is_machine =
            !["cloudservices", "dedicatedhost"].iter().any(|other| product.contains(other));
        if !in_force || !is_machine || self.meter_name.ends_with(" Low Priority") {
            return None;
        }
        let key = PriceKey {
            instance_type: canonical(&self.arm_sku_name).as_str().into(),
            os: if self.product_name.ends_with(" Windows") { Os::Windows } else { Os::Linux },
            market: if self.sku_name.ends_with(" Spot") {
                CapacityType::Spot
            } else {
                CapacityType::OnDemand
            },
            zone: None,
        };
        Some((key, HourlyPrice::quoted(self.retail_price)?))
    }
}
