//! The GPUs that the simulator can imitate.

/// One kind of GPU.
pub struct GpuModel {
    /// Its architecture, and then the products that have it.
    pub names: &'static [&'static str],
    /// The on-chip memory that one block can have.
    pub on_chip_kib: usize,
}

/// What the simulator imitates unless it is told otherwise.
pub const HOPPER: GpuModel = GpuModel { names: &["sm_90", "h100", "h200"], on_chip_kib: 227 };

const MODELS: [GpuModel; 8] = [
    GpuModel { names: &["sm_70", "v100"], on_chip_kib: 96 },
    GpuModel { names: &["sm_75", "t4"], on_chip_kib: 64 },
    GpuModel { names: &["sm_80", "a100"], on_chip_kib: 163 },
    GpuModel { names: &["sm_86", "a10", "rtx3090"], on_chip_kib: 99 },
    GpuModel { names: &["sm_89", "l4", "l40", "rtx4090"], on_chip_kib: 99 },
    HOPPER,
    GpuModel { names: &["sm_100", "b200"], on_chip_kib: 227 },
    GpuModel { names: &["sm_120", "rtx5090"], on_chip_kib: 99 },
];

/// Finds a GPU by any of its names, in any case.
pub fn find(name: &str) -> Option<GpuModel> {
    MODELS.into_iter().find(|model| model.names.iter().any(|known| known.eq_ignore_ascii_case(name)))
}

/// Lists every name, for a message.
pub fn names() -> String {
    MODELS.map(|model| model.names).concat().join(", ")
}
