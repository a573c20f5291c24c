// Asks a catalogue for the size of a screw.
export default async () => (await fetch("https://parts.example/m5.json")).json();
