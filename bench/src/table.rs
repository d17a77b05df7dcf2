//! The headline figures, each with the limit that it must stay within.

#[derive(Clone, Copy)]
pub enum Unit {
    Count,
    Percent,
    Ratio,
}

struct Row {
    measure: String,
    value: f64,
    unit: Unit,
    limit: Option<f64>,
}

#[derive(Default)]
pub struct Table(Vec<Row>);

impl Table {
    /// Adds a figure. A figure without a limit is there for comparison.
    pub fn add(&mut self, measure: impl Into<String>, value: f64, unit: Unit, limit: Option<f64>) {
        self.0.push(Row { measure: measure.into(), value, unit, limit });
    }

    /// Adds a count that has no limit.
    pub fn count(&mut self, measure: impl Into<String>, value: f64) {
        self.add(measure, value, Unit::Count, None);
    }

    /// Returns the first figure whose name starts with `start`.
    pub fn value(&self, start: &str) -> Option<f64> {
        self.0.iter().find(|row| row.measure.starts_with(start)).map(|row| row.value)
    }

    pub fn is_within_limit(&self) -> bool {
        self.0.iter().all(Row::is_within_limit)
    }

    pub fn csv(&self) -> String {
        let rows = self.0.iter().map(|Row { measure, value, unit, limit }| {
            let limit = limit.map_or(String::new(), |l| l.to_string());
            let measure = measure.replace('`', "");
            let unit = ["count", "percent", "ratio"][*unit as usize];
            format!("\"{measure}\",{value:.4},{unit},{limit}\n")
        });
        rows.fold("measure,value,unit,limit\n".into(), |text, row| text + &row)
    }

    pub fn markdown(&self) -> String {
        let rows = self.0.iter().map(|row| {
            let limit = row.limit.map_or(String::new(), |limit| row.unit.show(limit));
            let missed = if row.is_within_limit() { "" } else { " **missed**" };
            format!("| {} | {} | {limit}{missed} |\n", row.measure, row.unit.show(row.value))
        });
        rows.fold("| Measure | Measured | Limit |\n|---|--:|--:|\n".into(), |text, row| text + &row)
    }
}

impl Row {
    fn is_within_limit(&self) -> bool {
        self.limit.is_none_or(|limit| self.value <= limit)
    }
}

impl Unit {
    fn show(self, value: f64) -> String {
        match self {
            Self::Percent => {
                format!("{value:.3}").trim_end_matches('0').trim_end_matches('.').to_owned() + "%"
            }
            Self::Ratio => format!("{value:.2}"),
            Self::Count if value.ceil() < 1000.0 => (value.ceil() as i64).to_string(),
            Self::Count => {
                let value = value.ceil();
                format!("{},{:03}", self.show((value / 1000.0).floor()), value % 1000.0)
            }
        }
    }
}
