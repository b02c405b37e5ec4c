//! `report --since`.

use jiff::civil::Date;
use jiff::{Span, Timestamp};
use spot_expander_core::state::date_of;

pub fn parse(text: &str, now: Timestamp) -> Result<Date, &'static str> {
    let text = text.trim();
    let days_ago = || {
        let days: u16 = text.strip_suffix('d')?.parse().ok()?;
        date_of(now).checked_sub(Span::new().try_days(days).ok()?).ok()
    };
    let day = |text: &str| Date::strptime("%Y-%m-%d", text).ok().filter(|day| day.year() > 1969);
    (day(text).or_else(|| day(&format!("{text}-01"))).or_else(days_ago))
        .ok_or("write a month such as 2026-11, a day such as 2026-11-15, or days such as 30d")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_a_month_a_day_or_so_many_days_ago() {
        let read =
            |text| parse(text, "2026-12-31T03:00Z".parse().unwrap()).map(|it| it.to_string());
        for text in ["2026-12", " 2026-12-01 ", "2026-12-1", "30d"] {
            assert_eq!(read(text).as_deref(), Ok("2026-12-01"), "{text}");
        }
        for text in ["", "2026", "2026-13", "26-12", "-3d", "1h", "../metrics"] {
            assert!(read(text).is_err(), "{text}");
        }
    }
}
