//! Redis's own account of its work.

use std::ops::{Div, Sub};

use anyhow::{Context, Result};
use redis::InfoDict;

use crate::process::Redis;

#[derive(Clone, Copy, Debug)]
pub struct Cost {
    pub cpu_millis: f64,
    commands: f64,
    /// Read and written.
    bytes: f64,
    pub mib_in_use: f64,
}

fn field(info: &InfoDict, name: &str) -> Result<f64> {
    let value = info.get(name);
    value.with_context(|| format!("INFO has no {name}"))
}

pub fn cpu_millis(info: &InfoDict) -> Result<f64> {
    Ok((field(info, "used_cpu_user")? + field(info, "used_cpu_sys")?) * 1e3)
}

impl Cost {
    pub async fn so_far(redis: &Redis) -> Result<Self> {
        let mut connection = redis.connect().await?;
        let info: InfoDict = redis::cmd("INFO").query_async(&mut connection).await?;
        let field = |name| field(&info, name);
        Ok(Self {
            cpu_millis: cpu_millis(&info)?,
            commands: field("total_commands_processed")?,
            bytes: field("total_net_input_bytes")? + field("total_net_output_bytes")?,
            mib_in_use: field("used_memory")? / f64::from(1 << 20),
        })
    }

    pub fn figures(&self) -> [(&'static str, f64); 3] {
        [
            ("Commands", self.commands),
            ("KiB", self.bytes / 1024.0),
            ("Redis CPU, ms", self.cpu_millis),
        ]
    }
}

impl Sub for Cost {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self {
            cpu_millis: self.cpu_millis - other.cpu_millis,
            commands: self.commands - other.commands,
            bytes: self.bytes - other.bytes,
            mib_in_use: self.mib_in_use - other.mib_in_use,
        }
    }
}

impl Div<f64> for Cost {
    type Output = Self;

    fn div(self, divisor: f64) -> Self {
        Self {
            cpu_millis: self.cpu_millis / divisor,
            commands: self.commands / divisor,
            bytes: self.bytes / divisor,
            ..self
        }
    }
}
