//! Checksums of five widths. The answers are the check values that `crc-catalog` lists with each algorithm.

use core::hint::black_box;

use crc::{CRC_8_SMBUS, CRC_16_XMODEM, CRC_32_ISO_HDLC, CRC_64_XZ, CRC_82_DARC, Crc, NoTable, Table};

use crate::data::{Random, digest};
use crate::record::Known;

static CRC_8: Crc<u8> = Crc::<u8>::new(&CRC_8_SMBUS);
static CRC_16: Crc<u16, NoTable> = Crc::<u16, NoTable>::new(&CRC_16_XMODEM);
static CRC_32: Crc<u32, Table<16>> = Crc::<u32, Table<16>>::new(&CRC_32_ISO_HDLC);
static CRC_64: Crc<u64> = Crc::<u64>::new(&CRC_64_XZ);
static CRC_82: Crc<u128> = Crc::<u128>::new(&CRC_82_DARC);

shard! {
    Checksums, "crc";

    known_check_values() => Known(
        checksums(black_box(b"123456789"))
            == (CRC_8_SMBUS.check, CRC_16_XMODEM.check, CRC_32_ISO_HDLC.check, CRC_64_XZ.check, CRC_82_DARC.check)
    );
    message(seed: u64, len: u8) => digest(checksums(&Random(seed).bytes::<255>()[..len.into()]));
}

fn checksums(bytes: &[u8]) -> (u8, u16, u32, u64, u128) {
    (CRC_8.checksum(bytes), CRC_16.checksum(bytes), CRC_32.checksum(bytes), CRC_64.checksum(bytes), CRC_82.checksum(bytes))
}
