//! Tells the assembler each kernel's block size, so that it takes as many registers as that allows and no more.
//! Rust has no attribute for this.

use anyhow::{Context, Result};
use dwell_shared::module::Listing;
use dwell_shared::module::ptx::Ptx;

pub fn insert(ptx: &mut Ptx, services: &[Listing]) -> Result<()> {
    let grids =
        services.iter().filter_map(|service| Some((service.grid_entry()?, service.concurrency.grid_lanes as u32)));
    for (entry, lanes) in services.iter().map(|service| (service.entry.clone(), service.lanes)).chain(grids) {
        let kernel = ptx.items.iter_mut().find(|item| item.name == entry && item.body.is_some());
        let kernel = kernel.with_context(|| format!("the PTX has no kernel `{entry}`"))?;
        kernel.head += &format!(" .maxntid {lanes},1,1 .minnctapersm 1");
    }
    Ok(())
}
