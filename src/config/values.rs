//! Scalars as people write them. Each error says how to write the value instead.

use std::time::Duration;

use serde::Deserialize;
use spot_expander_core::model::{HourlyPrice, parse_duration, parse_percent};
use spot_expander_core::settings::Pattern;

const SHORTEST: Duration = Duration::from_secs(1);
const LONGEST: Duration = Duration::from_hours(7 * 24);

/// A type that is read from text by this function.
macro_rules! scalar {
    ($name:ident($inner:ty), $read:expr) => {
        #[derive(Clone, Debug, Deserialize)]
        #[serde(try_from = "String")]
        pub struct $name(pub $inner);

        impl TryFrom<String> for $name {
            type Error = String;

            fn try_from(text: String) -> Result<Self, String> {
                ($read)(&*text).map(Self)
            }
        }
    };
}

scalar!(Span(Duration), |text| match parse_duration(text) {
    Some(duration) if (SHORTEST..=LONGEST).contains(&duration) => Ok(duration),
    Some(_) => Err(format!("{text:?} is out of range: write a duration from 1s to 168h")),
    None => Err(format!("{text:?} is not a duration: write one such as 90s, 1m30s or 2h")),
});

scalar!(Percent(f64), |text| parse_percent(text).ok_or_else(|| {
    format!("{text:?} is not a percentage: write one from 0% to 100%, with the sign")
}));

scalar!(Share(f64), |text| parse_percent(text).filter(|share| *share > 0.0).ok_or_else(|| {
    format!("{text:?} is not a share: write a percentage above 0% and up to 100%, with the sign")
}));

scalar!(Regex(Pattern), |text| Pattern::new(text).map_err(|error| {
    let error = error.to_string();
    let cause = error.rsplit("error: ").next().unwrap_or_default();
    format!("{text:?} is not a regular expression ({cause}): write one such as spot-.*")
}));

scalar!(Count(u32), |text: &str| {
    let count = text.trim().parse().ok().filter(|count| *count > 0);
    count.ok_or_else(|| format!("{text:?} is not a count: write a whole number, 1 or more"))
});

scalar!(Price(HourlyPrice), str::parse);
