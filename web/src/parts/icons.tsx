/** Line drawings on a grid of 24. They only ever stand beside words. */

const PATHS = {
  cloche: "M5 20v-7a7 7 0 0 1 14 0v7M2.5 20h19M12 6V3.5",
  run: "M7 5v14l12-7z",
  stop: "M6.5 6.5h11v11h-11z",
  key: "M11 12a4 4 0 1 1-8 0 4 4 0 0 1 8 0h10v4M17 12v3",
  wallet: "M4 7.5V17a2 2 0 0 0 2 2h14V9H6a2 2 0 0 1 0-4h11v4M16 14h.01",
  files: "M3.5 19V5h6l2 3h9v11z",
  database: "M5 6c0-4 14-4 14 0s-14 4-14 0v12c0 4 14 4 14 0V6M5 12c0 4 14 4 14 0",
  network: "M3 12a9 9 0 0 1 18 0 9 9 0 0 1-18 0h18M12 3c-5 5-5 13 0 18 5-5 5-13 0-18",
};

export type IconName = keyof typeof PATHS;

export function Icon({ name }: { name: IconName }) {
  return (
    <svg class="icon" viewBox="0 0 24 24" aria-hidden="true">
      <path d={PATHS[name]} />
    </svg>
  );
}
