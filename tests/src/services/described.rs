//! A service whose types are in its manifest, for the tests of Python and C.

use bytemuck::{CheckedBitPattern, NoUninit, Pod, Zeroable};
use dwell_gpu::{Block, Callback, CallbackError, Describe, Events, F32x4, Flow, Sender, Slice, SliceMut, State, f16};

/// A place in the plane.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable, Describe)]
#[repr(C)]
pub struct Point {
    pub x: f32,
    pub y: f32,
}

/// Something to deliver. Its label may say "fragile" or \n.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable, Describe)]
#[repr(C)]
pub struct Parcel {
    /// How many pieces it has.
    pub count: u32,
    /// The weight of each.
    pub weight: f32,
    pub from: Point,
    pub stops: [Point; 2],
    pub label: [u8; 3],
    pub urgency: i8,
    pub _padding: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable, Describe)]
#[repr(C)]
pub struct Quote {
    pub price: f64,
    pub pieces: u32,
    pub zone: Zone,
}

#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable, Describe)]
#[repr(transparent)]
pub struct Zone(pub u32);

/// Why a parcel has no price.
#[derive(Clone, Copy, Debug, PartialEq, NoUninit, CheckedBitPattern, Describe)]
#[repr(i16)]
pub enum Refusal {
    /// It has no pieces.
    None = -1,
    TooHeavy = 700,
}

/// A type that says nothing of its fields.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Sealed(pub u16, pub u16);

/// A packed struct, with fields of the rarer kinds.
#[derive(Clone, Copy, Pod, Zeroable, Describe)]
#[repr(C, packed)]
pub struct Oddments {
    pub class: u8,
    pub wide: i64,
    pub half: f16,
    pub sealed: Sealed,
    pub grid: [[u16; 2]; 3],
}

pub type Serial = u32;

/// A generic struct, whose fields have names that Python has uses for.
#[derive(Clone, Copy, Pod, Zeroable, Describe)]
#[repr(C, packed)]
pub struct Span<T, const N: usize> {
    pub cls: T,
    pub int: [T; N],
    pub property: u8,
}

#[derive(Clone, Copy, Pod, Zeroable, Describe)]
#[repr(C)]
pub struct Aligned {
    pub vector: F32x4,
}

fn quote(tariff: f32, parcel: &Parcel) -> Result<Quote, Refusal> {
    let Parcel { count, weight, from, stops, urgency, .. } = *parcel;
    let price = f64::from(tariff * count as f32 * weight + from.y + stops[1].x) + f64::from(urgency);
    match count {
        0 => Err(Refusal::None),
        _ if weight > 100.0 => Err(Refusal::TooHeavy),
        _ => Ok(Quote { price, pieces: count, zone: Zone(parcel.label[2].into()) }),
    }
}

/// Prices parcels.
///
/// It keeps one tariff.
#[derive(State)]
pub struct Depot {
    tariff: f32,
}

#[dwell_gpu::service(lanes = 64, flows = 2)]
impl Depot {
    fn init(_: &mut Block) -> Self {
        Self { tariff: 1.0 }
    }

    /// The price of a parcel.
    ///
    /// A heavy one has none.
    pub fn quote(&self, parcel: Parcel) -> Result<Quote, Refusal> {
        quote(self.tariff, &parcel)
    }

    pub fn quote_at(&mut self, tariff: f32, parcel: &Parcel) -> Result<Quote, Refusal> {
        quote(tariff, parcel)
    }

    /// Returns the old tariff.
    pub fn set_tariff(&mut self, tariff: f32) -> f32 {
        core::mem::replace(&mut self.tariff, tariff)
    }

    pub fn shift(&self, steps: u8, point: Point, by: f64) -> Point {
        Point { x: point.x + f32::from(steps), y: point.y + by as f32 }
    }

    pub fn ends(&mut self, route: &[Point]) -> [Point; 2] {
        [route[0], route[route.len() - 1]]
    }

    pub fn mirror(&mut self, block: &mut Block, from: Slice<Point>, mut to: SliceMut<Point>) {
        block.update(&mut to, |i, _| Point { x: from.get(i).y, y: from.get(i).x });
    }

    pub fn same(&mut self, oddments: Oddments) -> Oddments {
        oddments
    }

    pub fn next_serial(&mut self, serial: Serial) -> Serial {
        serial + 1
    }

    pub fn widen(&mut self, span: Span<u8, 2>) -> Span<f32, 2> {
        Span { cls: span.cls.into(), int: span.int.map(f32::from), property: span.property }
    }

    pub fn align(&mut self, vector: F32x4) -> Result<Aligned, Refusal> {
        Ok(Aligned { vector })
    }

    pub fn accept(&self, count: u32) -> Result<(), Refusal> {
        if count == 0 { Err(Refusal::None) } else { Ok(()) }
    }

    pub fn unseal(&mut self, sealed: Sealed) -> u16 {
        sealed.1
    }

    /// It has the name of a control.
    pub fn pause(&mut self) -> u32 {
        7
    }

    /// Emits this many points of a parabola.
    pub fn trace(&mut self, block: &mut Block, events: Events<Point>, count: u32) {
        events.emit_each(block, count as usize, |i| Point { x: i as f32, y: (i * i) as f32 });
    }

    /// Adds up the zones of `stops` points, which the host knows. It asks again after any failure but a code.
    pub async fn survey(_flow: Flow<'_, Self>, stops: u32, zone_of: Callback<'_, Point, Zone>) -> Result<u32, u32> {
        let mut sum = 0;
        let mut stop = 0;
        while stop < stops {
            match zone_of.call(Point { x: stop as f32, y: -1.0 }).await {
                Ok(Zone(zone)) => sum += zone,
                Err(CallbackError::Failed(code)) => return Err(code),
                Err(CallbackError::Panicked) => continue,
                Err(_) => break,
            }
            stop += 1;
        }
        Ok(sum)
    }

    /// Sends so many points of a line, and replies with their number. It refuses to send none.
    pub async fn tour(
        _: Flow<'_, Self>,
        slope: f32,
        mut points: Sender<'_, Point>,
        count: u32,
    ) -> Result<u32, Refusal> {
        for i in 0..count {
            points.send(Point { x: i as f32, y: slope * i as f32 }).await;
        }
        if count == 0 { Err(Refusal::None) } else { Ok(count) }
    }

    /// Replies once the tariff is 0.
    pub async fn await_free(flow: Flow<'_, Self>, ticket: u32) -> u32 {
        while flow.with(|depot| depot.tariff).await != 0.0 {}
        ticket
    }
}
