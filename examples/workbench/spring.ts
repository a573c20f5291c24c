// An image that the code displays is shown as a plot. So is each plt.show(), where matplotlib is installed.

declare const cloche: { display(data: string, mime: string): void };

export default function plot({ damping }: { damping: number }): void {
  const x = (seconds: number) => 40 + 18 * seconds;
  const y = (offset: number) => 130 - 100 * offset;
  const times = Array.from({ length: 301 }, (_, step) => step / 10);
  const points = times.map((t) => `${x(t)},${y(Math.exp(-damping * t) * Math.cos(1.5 * t))}`);
  const rules = [-1, 0, 1].map(
    (offset) => `<path d="M40 ${y(offset)}h540" stroke="#ddd"/><text x="20" y="${y(offset) + 4}">${offset}</text>`,
  );
  const ticks = [0, 10, 20, 30].map((seconds) => `<text x="${x(seconds)}" y="252">${seconds} s</text>`);
  cloche.display(
    `<svg xmlns="http://www.w3.org/2000/svg" width="600" height="270" font-family="sans-serif" font-size="12"
          text-anchor="middle" fill="#555">
      ${rules.join("")}${ticks.join("")}
      <polyline points="${points.join(" ")}" fill="none" stroke="#0b7569" stroke-width="2"/>
    </svg>`,
    "image/svg+xml",
  );
}
