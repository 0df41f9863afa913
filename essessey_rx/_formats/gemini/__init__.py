"""Gemini's generateContent, from the Gemini API or Vertex AI."""
